"""Folders such as lang=en are fields."""

import pyarrow.dataset
import pytest

import wdsbuild
from tests.inputs.files import DOCS, FORMATS, A, B, jsonl, lines, parquet, tar
from wdsbuild.read import parts
from wdsbuild.reader import Reader

BUILD = {"tokenizer": "none", "validation_frac": 0, "workers": 1}


def texts(out):
    dataset = wdsbuild.Dataset(out)
    return [dataset[n]["text"] for n in range(len(dataset))]


@pytest.mark.parametrize("name", FORMATS)
def test_in_every_format(folder, name):
    folder.put(f"lang=en/year=2020/{name}", FORMATS[name](DOCS))
    folder.put(f"lang=nan/year=2021/{name}", FORMATS[name](list("wxyz")))
    for inputs in (folder.path, f"{folder.path}/*/*/*", sorted(folder.path.iterdir())):
        assert list(Reader(inputs, where='lang == "en"')) == DOCS
        assert list(Reader(inputs, where="year > 2020")) == list("wxyz")


@pytest.mark.parametrize(
    "values",
    [["1", "02", "-5"], ["1", "a"], ["1", "3000000000"], ["1", "__HIVE_DEFAULT_PARTITION__"], ["1.5", "a%2Fb"]],
)
def test_types_are_those_of_pyarrow(folder, values):
    for value in values:
        folder.put(f"k={value}/a.parquet", parquet([value]))
    expected = pyarrow.dataset.dataset(folder.path, partitioning="hive").to_table().to_pylist()
    assert sorted(map(repr, Reader(folder.path, records=True))) == sorted(map(repr, expected))


def test_in_an_archive_and_beside_a_field_of_the_record(folder):
    data = tar({"n=1/a.jsonl": jsonl([A]), "n=2/a.jsonl": jsonl([B]) + lines([{"text": A, "n": 1}])})
    assert folder.read("a.tar", data, where="n == 2") == [B]


def test_a_transform_a_template_and_an_id(folder, tmp_path_factory):
    folder.put("lang=en/a.txt", "Rain.")
    assert list(Reader(folder.path, transform=lambda record: {"text": record["lang"]})) == ["en"]
    out = tmp_path_factory.mktemp("out")
    options = BUILD | {"tokenizer": "bytes", "pack": "none", "id_key": "lang"}
    wdsbuild.build(folder.path, out, template="{lang}: ", completion="{text}", **options)
    assert bytes(wdsbuild.Dataset(out)[0]["input_ids"][:9].tolist()) == b"en: Rain."
    ids = pyarrow.dataset.dataset(out / "documents").to_table()["id"]
    assert ids.to_pylist() == ["en"]


def test_a_file_that_is_read_in_parts(folder, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 64)
    folder.put("in/k=1/a.jsonl", jsonl(DOCS))
    folder.put("in/k=x/a.jsonl", jsonl(["other"]))
    wdsbuild.build(folder.path / "in", folder.path / "out", where='k == "1"', **BUILD)
    assert texts(folder.path / "out") == DOCS


def test_a_renamed_partition_is_another_input(folder):
    folder.put("in/k=1/a.jsonl", jsonl([A]))
    folder.put("in/k=2/b.jsonl", jsonl([B]))
    inputs, out = folder.path / "in", folder.path / "out"
    wdsbuild.build(inputs, out, where="k < 3", **BUILD)
    (inputs / "k=2").rename(inputs / "k=3")
    with pytest.raises(wdsbuild.Error, match="--overwrite"):
        wdsbuild.build(inputs, out, where="k < 3", **BUILD)
    wdsbuild.build(inputs, out, where="k < 3", overwrite=True, **BUILD)
    assert texts(out) == [A]
