"""What is no text does not become text, and its refusal names the real cause."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest

import wdsbuild
from tests.inputs.files import COMPRESSORS, A, B, delimited, jsonl, lines, parquet
from wdsbuild.reader import Reader

NAN = float("nan")
BUILD = {"tokenizer": "bytes", "seq_len": 8, "validation_frac": 0, "workers": 1}


def test_nan_is_null(folder):
    inputs = [
        folder.put("a.csv", delimited([A, NAN])),
        folder.put("b.tsv", delimited([A, "NaN"], "\t")),
        folder.put("c.jsonl", jsonl([A, NAN])),
        pd.DataFrame({"text": [A, NAN]}),
        pd.DataFrame({"text": [A, pd.NaT]}, dtype=object),
    ]
    for one in inputs:
        reader = Reader(one)
        assert (list(reader), reader.tally.skipped) == ([A], {"null": 1})
    assert folder.read("d.csv", "lang,text\nnan,Li ho\n", where='lang == "nan"') == ["Li ho"]


def test_a_list_of_objects(folder):
    table = pd.DataFrame({"text": [[{"role": "user", "content": A}]]})
    for one in (table, folder.put("a.csv", table.to_csv()), folder.put("a.parquet", parquet(pa.table(table)))):
        with pytest.raises(wdsbuild.Error, match="not text"):
            list(Reader(one))


@pytest.mark.parametrize("columns", [["text"], ["id", "text"]])
def test_a_table_by_columns(folder, columns):
    table = pd.DataFrame({"id": [1, 2], "text": [A, B]})[columns]
    for data in (table.to_json(), table.to_json(indent=2), json.dumps(table.to_dict("list"))):
        assert "orient='records'" in folder.error("a.json", data)
        pd.read_json(folder.path / "a.json").to_json(folder.path / "b.jsonl", orient="records", lines=True)
        assert list(Reader(folder.path / "b.jsonl")) == [A, B]
    assert folder.read("c.jsonl", lines([{"text": [A, B]}])) == [f"{A}\n\n{B}"]


def test_json_lines_is_not_told_to_become_json_lines(folder):
    assert "JSON Lines" not in folder.error("a.jsonl", lines([{"rows": [{"text": A}, {"text": B}]}]))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("Posts.xml", b'\xef\xbb\xbf<?xml version="1.0"?>\n<posts><row Body="Hi" /></posts>'),
        ("wiki.xml.bz2", COMPRESSORS["bz2"](b"<mediawiki><page>Hi</page></mediawiki>")),
    ],
    ids=["xml", "bz2"],
)
def test_sound_markup(folder, name, data):
    message = folder.error(name, data)
    assert "convert" in message and "download" not in message
    assert "Hi" in folder.read(name, data, separator="none")[0]


def test_an_error_page_in_xml(folder):
    assert "download" in folder.error("a.jsonl", '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>')


@pytest.mark.parametrize("record", [{"input_ids": [1, 2]}, {"text": [1, 2]}, [1, 2]])
def test_records_of_ids(folder, record):
    assert "tokenized already" in folder.error("a.jsonl", lines([record, record]))


@pytest.mark.parametrize("format", ["npy", "parquet", "arrow"])
def test_a_shard_of_tokens(tmp_path, format):
    manifest = wdsbuild.build(iter([A, B]), tmp_path / "out", format=format, **BUILD)
    shard = tmp_path / "out" / manifest["splits"]["train"]["shards"][0]["name"]
    for path in (shard, shutil.copy(shard, tmp_path)):
        with pytest.raises(wdsbuild.Error, match="tokenized already"):
            wdsbuild.build(path, tmp_path / "again", **BUILD)


def test_shards_of_text_are_read(tmp_path):
    wdsbuild.build(iter([A, B]), tmp_path, tokenizer="none", validation_frac=0, workers=1)
    assert list(Reader(f"{tmp_path}/train-*.tar*")) == [A, B]
