import json
import pickle

import pyarrow as pa
import pytest

from tests.inputs.files import A, B, arrow, parquet, parse, read_chunks
from wdsbuild.options.table import Reading
from wdsbuild.read.chunks import CHUNK_BYTES
from wdsbuild.read.documents import Tally
from wdsbuild.read.find.given import find_files
from wdsbuild.read.mappers import TextMapper
from wdsbuild.reader import Reader


def as_json(values, storage=None):
    texts = pa.array([json.dumps(value) for value in values], storage)
    return pa.ExtensionArray.from_storage(pa.json_(texts.type), texts)


def in_lists(array):
    return pa.ListArray.from_arrays(range(len(array) + 1), array)


def in_structs(array):
    return pa.StructArray.from_arrays([array], ["body"])


def in_maps(array):
    return pa.MapArray.from_arrays(range(len(array) + 1), ["body"] * len(array), array)


def views(texts):
    return pa.array(texts, pa.string_view())


def dictionary_of_views(texts):
    return pa.DictionaryArray.from_arrays(pa.array(range(len(texts)), pa.uint32()), views(texts))


LEAVES = {
    "json": as_json,
    "json of views": lambda texts: as_json(texts, pa.string_view()),
    "views": views,
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "dictionary of views": dictionary_of_views,
}
NESTINGS = {
    "c": lambda array: array,
    "c.0.body": lambda array: in_lists(in_structs(array)),
    "c.body.0": lambda array: in_maps(in_lists(array)),
}


@pytest.mark.parametrize("leaf", LEAVES)
@pytest.mark.parametrize("key", NESTINGS)
def test_types_at_any_depth_travel_in_small_chunks(folder, leaf, key):
    docs = [f"{number} {B * 200}" for number in range(1500)]
    table = pa.table({"c": NESTINGS[key](LEAVES[leaf](docs))})
    inputs = [table, folder.put("a.arrow", arrow(table, pa.ipc.new_file))]
    if "views" not in leaf:
        inputs.append(folder.put("a.parquet", parquet(table)))
    for given in inputs:
        (source,), _ = find_files(given)
        sent = [pickle.dumps(chunk) for chunk in read_chunks(source, TextMapper(key), Reading())]
        assert max(map(len, sent)) < 3 * CHUNK_BYTES
        assert len(sent) < 12
        assert [doc for data in sent for doc in parse(pickle.loads(data), TextMapper(key), Reading(), Tally())] == docs


def test_a_dictionary_is_measured_by_the_rows_that_use_it(folder):
    column = pa.DictionaryArray.from_arrays(pa.array([0, None] * 200), ["x" * 100_000])
    (source,), _ = find_files(folder.put("a.arrow", arrow(pa.table({"text": column}))))
    sizes = [chunk.size for chunk in read_chunks(source, TextMapper(), Reading())]
    assert max(sizes) < 3 * CHUNK_BYTES < sum(sizes)


def test_the_record_limit_applies_to_a_row_and_not_to_its_buffers(folder, monkeypatch):
    monkeypatch.setattr("wdsbuild.read.formats.arrow_batches.MAX_RECORD_BYTES", 2 * CHUNK_BYTES)
    docs = ["x" * 100_000] * 50
    assert folder.read("a.arrow", arrow(pa.table({"text": views(docs)}))) == docs
    assert "limit" in folder.error("a.arrow", arrow(pa.table({"text": views(["x" * 3 * CHUNK_BYTES])})))


def test_json_that_is_null_or_malformed(folder):
    column = pa.ExtensionArray.from_storage(pa.json_(), pa.array(['"a"', "null", None, "{oops"]))
    data = arrow(pa.table({"text": column}))
    assert "row 4" in folder.error("a.arrow", data)
    assert folder.read("a.arrow", data, on_error="skip") == ["a"]
    assert folder.reader.tally.skipped == {"null": 2, "bad_record": 1}


def test_what_datasets_writes_for_mixed_types(folder, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", folder.path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    features = datasets.Features({"turns": datasets.List(datasets.Json())})
    data = datasets.Dataset.from_list([{"turns": [{"say": A}]}, {"turns": [{"say": B, "n": 1}]}], features)
    data.save_to_disk(folder.path / "saved")
    data.to_parquet(folder.path / "hub/train.parquet")
    for inputs in (folder.path / "saved", folder.path / "hub", f"hf:{folder.path}/hub", data, data.data.table):
        assert list(Reader(inputs, text_key="turns.0.say")) == [A, B]


@pytest.mark.parametrize("key", NESTINGS)
def test_a_dictionary_index_that_is_damaged(folder, key):
    column = pa.DictionaryArray.from_arrays(pa.array([0, 0x1234]), ["a"] * 0x1235)
    data = arrow(pa.table({"c": NESTINGS[key](column)}))
    damaged = data.replace((0x1234).to_bytes(8, "little"), (0x7777).to_bytes(8, "little"))
    assert "damaged" in folder.error("a.arrow", damaged, text_key=key)
