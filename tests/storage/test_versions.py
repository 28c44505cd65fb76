"""A read gives the version that was recorded, and all of it, or fails."""

import io
import json
import os
import zipfile
from itertools import islice

import pyarrow
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import build, digests, manifest_of, save, texts
from tests.servers import http_server
from wdsbuild import storage
from wdsbuild.errors import StorageError
from wdsbuild.execution.runner import start_executor
from wdsbuild.read.cut import cut_into_chunks


def numbered(word, count):
    return [f"{word} {number:07} " + "x" * 1000 for number in range(count)]


def packed(suffix, documents):
    """A file of the documents, whose size depends only on their lengths."""
    data = io.BytesIO()
    if suffix == "parquet":
        table = pyarrow.table({"text": documents})
        pyarrow.parquet.write_table(table, data, row_group_size=500, compression="none", use_dictionary=False)
    elif suffix == "zip":
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr("a.jsonl", packed("jsonl", documents))
    else:
        data.write("".join(json.dumps({"text": text}) + "\n" for text in documents).encode())
    return data.getvalue()


@pytest.fixture(params=["disk", "http", "s3", "memory"])
def place(request, tmp_path):
    """A folder's URL for writing, and its URL for reading."""
    if request.param == "http":
        with http_server(tmp_path) as server:
            server.most = 1 << 20
            yield str(tmp_path), server.url
    elif request.param == "s3":
        yield (request.getfixturevalue("bucket"),) * 2
    else:
        yield (str(tmp_path) if request.param == "disk" else f"memory://{tmp_path.name}",) * 2


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "zip"])
def test_a_file_replaced_during_its_read_is_never_spliced(place, suffix):
    folder, url = place
    old = numbered("old", 12_000)
    storage.write(f"{folder}/a.{suffix}", packed(suffix, old))
    documents = iter(wdsbuild.Reader(f"{url}/a.{suffix}", on_error="skip"))
    seen = list(islice(documents, 10))
    storage.write(f"{folder}/a.{suffix}", packed(suffix, numbered("new", 12_000)))
    try:
        for document in documents:
            seen.append(document)
    except StorageError as error:
        assert f"a.{suffix} changed" in str(error)
        assert seen == old[: len(seen)]
    else:  # One reply held the whole of the old version.
        assert url.startswith("http") and seen == old


@pytest.mark.parametrize("new", [["new text"], ["a longer text"], []])
def test_a_file_replaced_before_its_turn_is_refused(place, new):
    folder, url = place
    storage.write(f"{folder}/a.jsonl", packed("jsonl", ["old text"]))
    reader = wdsbuild.Reader(f"{url}/a.jsonl")
    contexts = wdsbuild.stream(f"{url}/a.jsonl", "bytes", 4)
    storage.write(f"{folder}/a.jsonl", packed("jsonl", new))
    for unread in (reader, contexts):
        with pytest.raises(StorageError, match=r"a\.jsonl changed"):
            list(unread)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"limit": 550}], ids=str)
def test_a_build_resumes_once_the_original_is_back(tmp_path, monkeypatch, options):
    folder = tmp_path / "in"
    save(folder / "a.jsonl", numbered("one", 300))
    second = save(folder / "b.jsonl", numbered("old", 300))
    build(folder, tmp_path / "expected", **options)

    def replace_and_start(*arguments):
        second.rename(tmp_path / "original")
        save(second, numbered("new", 300))
        return start_executor(*arguments)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match=r"b\.jsonl changed"):
        patch.setattr("wdsbuild.pipeline.job.start_executor", replace_and_start)
        build(folder, tmp_path / "out", **options)
    (tmp_path / "original").replace(second)
    build(folder, tmp_path / "out", **options)
    assert digests(tmp_path / "out") == digests(tmp_path / "expected")


def test_no_work_on_bytes_that_were_edited_in_place_is_reused(tmp_path, monkeypatch):
    monkeypatch.setattr("wdsbuild.store.work_units.UNIT_BYTES", 1 << 20)
    file = save(tmp_path / "a.jsonl", numbered("old", 5000))
    status = file.stat()
    build(file, tmp_path / "expected")

    def edit_after_a_chunk(*arguments):
        chunks = cut_into_chunks(*arguments)
        yield next(chunks)
        save(file, numbered("new", 5000))
        yield from chunks

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="changed"):
        patch.setattr("wdsbuild.read.parser.cut_into_chunks", edit_after_a_chunk)
        build(file, tmp_path / "out")
    save(file, numbered("old", 5000))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    build(file, tmp_path / "out")
    assert digests(tmp_path / "out") == digests(tmp_path / "expected")


def test_touching_a_small_file_is_no_change(tmp_path):
    reader = wdsbuild.Reader(save(tmp_path / "a.jsonl", ["text"]))
    os.utime(tmp_path / "a.jsonl", (1, 1))
    assert list(reader) == ["text"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "zip"])
def test_capped_replies_and_a_dropped_connection_lose_nothing(tmp_path, suffix):
    documents = numbered("old", 500)
    (tmp_path / f"a.{suffix}").write_bytes(packed(suffix, documents))
    line = len(packed("jsonl", documents[:1]))
    with http_server(tmp_path) as server:
        server.most = 20 * line
        server.cuts = [10 * line]
        assert list(wdsbuild.Reader(f"{server.url}/a.{suffix}")) == documents


@pytest.mark.parametrize("ranges", [True, False])
def test_a_reply_with_no_length_is_held_to_the_recorded_size(tmp_path, monkeypatch, ranges):
    monkeypatch.setattr("wdsbuild.storage.base.RETRY_SECONDS", (0, 0))
    documents = numbered("old", 100)
    save(tmp_path / "a.jsonl", documents)
    half = len(packed("jsonl", documents[:50]))
    with http_server(tmp_path, ranges=ranges) as server:
        reader = wdsbuild.Reader(f"{server.url}/a.jsonl")
        server.lengths = False
        server.cuts = [half]
        assert list(reader) == documents
        server.cuts = [half, 0, 0, 0]
        with pytest.raises(StorageError, match=f"ended early, at byte {half:,}"):
            list(reader)


def test_a_dataset_behind_a_capping_server_loads_and_verifies(tmp_path):
    build(iter(texts(300)), tmp_path / "set")
    expected = [batch["input_ids"].tolist() for batch in wdsbuild.Loader(tmp_path / "set")]
    with http_server(tmp_path) as server:
        server.most = 1000
        assert [batch["input_ids"].tolist() for batch in wdsbuild.Loader(f"{server.url}/set")] == expected
        server.cuts = [manifest_of(tmp_path / "set")["splits"]["train"]["shards"][0]["bytes"] // 2]
        assert wdsbuild.verify(f"{server.url}/set")["ok"]
        assert not server.cuts


@pytest.mark.parametrize("size", [0, 5, 65_536, 200_000])
def test_ranges_at_and_past_the_end(place, size):
    folder, url = place
    data = os.urandom(size)
    storage.write(f"{folder}/a", data)
    for file in (f"{url}/a", storage.stat(f"{url}/a")):
        assert storage.read(file) == b"".join(storage.stream(file)) == data
        for start, stop in [(0, 3), (3, None), (3, size + 9), (size, size + 9), (size + 5, None)]:
            assert storage.read(file, start, stop) == data[start:stop]
