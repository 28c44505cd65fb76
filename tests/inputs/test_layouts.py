"""Folders that other tools wrote give their live rows once, or are refused by name, however they are reached."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.inputs.files import A, B, arrow, gz, jsonl, lines, parquet, tar, zipped
from wdsbuild import storage
from wdsbuild.errors import InputError
from wdsbuild.reader import Reader

GONE = "A row that must not be read."
HASH, OTHER_HASH = "0123456789abcdef", "fedcba9876543210"


def start(features=(), **settings):
    """The first actions of a Delta table."""
    schema = {"type": "struct", "fields": [{"name": "text", "type": "string", "nullable": True, "metadata": {}}]}
    table = {"id": HASH, "format": {"provider": "parquet", "options": {}}, "schemaString": json.dumps(schema)}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    if "columnMapping" in features:
        schema["fields"][0]["metadata"] = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
        table["schemaString"] = json.dumps(schema)
    return {"protocol": protocol}, {"metaData": table | {"partitionColumns": [], "configuration": settings}}


def remove(path):
    return {"remove": {"path": path, "dataChange": True}}


def commit(version, *actions):
    return {f"_delta_log/{version:020}.json": lines(actions)}


def add(path, **more):
    return {"add": {"path": path, "partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": True, **more}}


def prepared(config, version="0.0.0"):
    folder = f"json/{config}/{version}/{HASH}"
    return {f"{folder}/json-train.arrow": arrow([A, B]), f"{folder}/dataset_info.json": b"{}"}


def summary():
    out = pa.BufferOutputStream()
    metadata = pq.read_metadata(pa.BufferReader(parquet([A])))
    metadata.set_file_path("part.0.parquet")
    metadata.write_metadata_file(out)
    return out.getvalue().to_pybytes()


READ = {
    "spark": {
        "_SUCCESS": b"",
        "lang=de/part-0.json": jsonl([A]),
        "lang=de/.part-0.json.crc": b"crc\0",
        "lang=en/part-0.json": jsonl([B]),
        "_temporary/0/task_1/part-1.json": jsonl([GONE]),
    },
    "spark text": {"_SUCCESS": b"", "_started_1": b"", "part-0.txt": A.encode(), "part-1.txt": B.encode()},
    "dask": {"_metadata": summary(), "_common_metadata": summary(), "part.0.parquet": parquet([A, B])},
    "databricks": {
        "_committed_2": b'{"added": ["part-0-tid-2-a.parquet"], "removed": ["part-0-tid-1-a.parquet"]}',
        "_started_3": b"",
        "part-0-tid-1-a.parquet": parquet([GONE]),
        "part-0-tid-2-a.parquet": parquet([A, B]),
        "part-0-tid-3-a.parquet": parquet([GONE]),
    },
    "spark stream": {
        "_spark_metadata/0": b"v1\n" + lines([{"path": "file:///elsewhere/part-a.json", "action": "add"}]),
        "part-a.json": jsonl([A, B]),
        "part-b.json": jsonl([GONE]),
    },
    "delta": {
        **commit(0, *start(), add("old.parquet"), add("k=a%20b/1.parquet")),
        **commit(1, remove("old.parquet"), add("new.parquet")),
        "_change_data/cdc-0.parquet": parquet([GONE]),
        "k=a b/1.parquet": parquet([A]),
        "new.parquet": parquet([B]),
        "old.parquet": parquet([GONE]),
        "uncommitted.parquet": parquet([GONE]),
    },
    "datasets cache": {
        **prepared("default"),
        f"json/default/0.0.0/{HASH}/cache-{HASH}.arrow": arrow([GONE]),
        f"json/default/0.0.0/{HASH}/tmpab_1cdef": arrow([GONE]),
        f"json/default/0.0.0/{OTHER_HASH}.incomplete/json-train.arrow": arrow([GONE]),
        f"downloads/{HASH * 4}": jsonl([GONE]),
    },
    "saved twice": {
        "state.json": json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}).encode(),
        "dataset_info.json": b"{}",
        "data-00000-of-00001.arrow": arrow([A, B]),
        "data-00000-of-00002.arrow": arrow([GONE]),
    },
    "hub cache": {
        f"blobs/{HASH * 4}": jsonl([GONE]),
        "refs/main": b"abc",
        "trees/abc.json": jsonl([GONE]),
        "snapshots/abc/data.jsonl": jsonl([A, B]),
    },
    "dolma": {"attributes/pii/0.json.gz": gz(b'{"attributes": {}}'), "documents/0.json.gz": gz(jsonl([A, B]))},
}
VECTOR = {
    "storageType": "u",
    "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^",
    "offset": 1,
    "sizeInBytes": 36,
    "cardinality": 2,
}
MAPPED = start(["columnMapping"], **{"delta.columnMapping.mode": "name"})
REFUSED = {
    "deletion vectors": {
        **commit(0, *start(["deletionVectors"]), add("1.parquet")),
        **commit(1, add("1.parquet", deletionVector=VECTOR), remove("1.parquet")),
        "1.parquet": parquet([GONE]),
    },
    "column mapping": {**commit(0, *MAPPED, add("1.parquet")), "1.parquet": parquet([GONE])},
    "outside its folder": {**commit(0, *start(), add("file:///else/1.parquet")), "1.parquet": parquet([GONE])},
    "Delta table .* cannot be read.*`delta` extra": {**commit(1, add("1.parquet")), "1.parquet": parquet([GONE])},
    "log of the Delta": {**commit(0, *start()), **commit(2, add("1.parquet")), "1.parquet": parquet([GONE])},
    "Iceberg": {"data/day=1/0.parquet": parquet([GONE]), "metadata/00001-ab.metadata.json": b"{}"},
    "Hudi": {".hoodie/hoodie.properties": b"", "2020/01/a_0-1-2_3.parquet": parquet([GONE])},
    "several versions": prepared(f"default-{HASH}") | prepared(f"default-{OTHER_HASH}"),
    "snapshots/new": {"refs/main": b"new", "snapshots/a/0.jsonl": jsonl([A]), "snapshots/new/0.jsonl": jsonl([A])},
}


def ways_to_reach(root, files):
    for name, data in files.items():
        storage.write(f"{root}/set/{name}", data)
    visible = sorted(name for name in files if "/." not in f"/{name}")
    top = sorted({name.partition("/")[0] for name in visible})
    lists = [[f"{root}/set/{name}" for name in names] for names in (top, visible)]
    return [f"{root}/set", str(root), f"{root}/set/*", f"{root}/**", *lists]


@pytest.mark.parametrize("layout", READ)
def test_only_live_rows_are_read(tmp_path, layout):
    for inputs in ways_to_reach(tmp_path, READ[layout]):
        assert list(Reader(inputs)) == [A, B], inputs


@pytest.mark.parametrize("words", REFUSED)
def test_what_takes_the_tools_own_reader_is_refused(tmp_path, words):
    for inputs in ways_to_reach(tmp_path, REFUSED[words]):
        with pytest.raises(InputError, match=words):
            Reader(inputs, on_error="skip")


def test_layouts_in_a_bucket(bucket):
    for layout in ("delta", "databricks", "hub cache"):
        for inputs in ways_to_reach(f"{bucket}/{layout.split()[0]}", READ[layout]):
            assert list(Reader(inputs)) == [A, B], inputs
    for inputs in ways_to_reach(f"{bucket}/hudi", REFUSED["Hudi"]):
        with pytest.raises(InputError, match="Hudi"):
            Reader(inputs)


@pytest.mark.parametrize("has_hint", [True, False])
def test_a_delta_table_in_a_folder_named_like_a_partition(tmp_path, has_hint):
    write = f"""
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
for text, mode in [({GONE!r}, "error"), ({A!r}, "overwrite")]:
    write_deltalake("snapshot=2026-01-01", pa.table({{"text": [text], "k": ["01"]}}), mode=mode, partition_by=["k"])
DeltaTable("snapshot=2026-01-01").create_checkpoint()
write_deltalake("snapshot=2026-01-01", pa.table({{"text": [{B!r}], "k": ["02"]}}), mode="append")
"""
    subprocess.run([sys.executable, "-c", write], cwd=tmp_path, check=True)
    table = tmp_path / "snapshot=2026-01-01"
    (table / f"_delta_log/{0:020}.json").unlink()
    if not has_hint:
        (table / "_delta_log/_last_checkpoint").unlink()
    for inputs in (table, tmp_path, f"{table}/*/*.parquet"):
        assert [(row["text"], row["k"]) for row in Reader(inputs, records=True)] == [(A, "01"), (B, "02")]


def test_a_delta_table_that_may_have_deletion_vectors_but_has_none(tmp_path):
    files = {**commit(0, *start(["deletionVectors"]), add("1.parquet")), "1.parquet": parquet([A])}
    assert list(Reader(ways_to_reach(tmp_path, files)[0])) == [A]


def test_a_delta_table_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"Delta table.*`delta` extra"):
        Reader(ways_to_reach(tmp_path, READ["delta"])[0])


def test_the_blobs_of_a_whole_hub_cache(tmp_path):
    files = {f"blobs/ab/{HASH * 4}": jsonl([GONE]), "datasets--a--b/snapshots/abc/0.jsonl": jsonl([A])}
    assert list(Reader(ways_to_reach(tmp_path, files)[0])) == [A]


def test_a_file_named_alone(tmp_path):
    ways_to_reach(tmp_path / "cache", READ["datasets cache"])
    assert list(Reader(tmp_path / f"cache/set/json/default/0.0.0/{HASH}/cache-{HASH}.arrow")) == [GONE]
    ways_to_reach(tmp_path, READ["delta"])
    with pytest.raises(InputError, match="not in the current version"):
        Reader(tmp_path / "set/old.parquet")
    (tmp_path / "set/new.parquet").unlink()
    with pytest.raises(InputError, match=r"lacks new\.parquet"):
        Reader(tmp_path / "set")


def test_folders_that_only_share_a_name_with_a_layout(tmp_path):
    files = {"blobs/a.jsonl": jsonl([A]), "data/a.parquet": parquet([B]), "metadata/a.jsonl": jsonl([A])}
    files |= {"snapshots/1/a.jsonl": jsonl([B]), "snapshots/2/a.jsonl": jsonl([A])}
    assert list(Reader(ways_to_reach(tmp_path, files)[0])) == [A, B, A, B, A]


@pytest.mark.parametrize("pack", [tar, zipped])
def test_layouts_in_an_archive(folder, pack):
    for layout in ("spark", "dask", "dolma"):
        assert folder.read("a", pack(READ[layout])) == [A, B]
    assert folder.read("a", pack({f"cache-{HASH}.arrow": arrow([GONE]), "train.arrow": arrow([A])})) == [A]
    refused = {"Delta": READ["delta"], "Spark": READ["databricks"], "Hugging Face": READ["hub cache"]}
    for words, files in (refused | {name: REFUSED[name] for name in ("Iceberg", "Hudi", "several versions")}).items():
        assert words in folder.error("a", pack(files), on_error="skip")


@pytest.mark.parametrize(
    "sample",
    [
        lambda doc: {"json": b'{"url": "x"}', "txt": doc.encode()},
        lambda doc: {"txt": doc.encode(), "cls": b"3", "jpg": bytes(17 << 20), "meta.json": b"[1, 2]", "url": b"x"},
        lambda doc: {"cls": b"3", "json": jsonl([doc]), "txt": doc.encode()},
        lambda doc: {"json.gz": gz(b'{"url": "x"}'), "txt.gz": gz(doc.encode())},
        lambda doc: {"lang": b"en", "txt": doc.encode()},
    ],
)
def test_a_webdataset_sample_is_one_document(folder, sample):
    members = {f"{key:06}.{suffix}": data for key, doc in enumerate([A, B]) for suffix, data in sample(doc).items()}
    assert folder.read("a.tar", tar(members)) == [A, B]
    assert folder.reader.tally.passed_over == len(members) - 2
    assert folder.reader.tally.warnings == []


def test_a_sample_with_two_texts(folder):
    data = tar({"0.json": lines([{"text": A, "title": "T"}]), "0.txt": B.encode()})
    assert "--text-key json.text or --text-key txt" in folder.error("a.tar", data, on_error="skip")
    assert folder.read("a.tar", data, text_key="json.text") == [A]
    assert folder.read("a.tar", data, text_key="txt") == [B]
    assert folder.read("a.tar", data, text_key="title") == ["T"]
    assert "found: text, title" in folder.error("a.tar", data, text_key="titel")


def test_members_that_only_share_a_name(folder):
    members = {"a.c": b"1", "a.h": b"2", "a.txt": b"3", "2020.01.txt": b"4", "2020.02.txt": b"5"}
    assert folder.read("a.tar", tar(members)) == list("12345")
    assert folder.read("a.tar", tar({"d.1.json": jsonl([A]), "d.2.json": jsonl([B])})) == [A, B]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.jsonl.lz4", b"\x04\x22\x4d\x18....", "LZ4"),
        ("part-0.snappy.orc", b"ORC\x11\0\0", "ORC"),
        ("a.xlsx", zipped({"[Content_Types].xml": b"<a/>"}), "Office"),
        ("a.parquet", summary(), "_metadata"),
        ("a.json", json.dumps({"rows": [{"text": A}, {"text": B}]}).encode(), 'under "rows"'),
        ("a.csv", b'id,text\n1,"a \\"b\\" c"\n', "backslash"),
        ("a.csv", b'id,text\n1,"a 5\\""\n2,b\n', "backslash"),
        ("a.tsv", b'id\ttext\n1\t"a \\"b\\" c"\n', "backslash"),
        ("a.tsv", b'id\ttext\nx\t"one\ny\ttwo"\n', "several lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_real_cause_is_named_wherever_the_file_is_met(folder, name, data, words):
    alone = folder.put(f"in/{name}", data)
    for inputs in (alone, alone.parent, folder.put("a.tar", tar({name: data}))):
        with pytest.raises(InputError, match=words):
            list(Reader(inputs))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_tsv_cell_whose_lines_look_like_rows(folder, line_end):
    assert folder.read("a.tsv", f'id\ttext{line_end}0\t"one\nkey\ttwo"{line_end}') == ["one\nkey\ttwo"]
