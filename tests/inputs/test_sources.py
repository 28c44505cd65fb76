import os
import pickle
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.inputs import files
from tests.inputs.files import DOCS, FORMATS, A, B, C, D, jsonl, parse, peek, read_chunks
from tests.servers import http_server
from wdsbuild import storage
from wdsbuild.errors import InputError, StorageError, UsageError
from wdsbuild.options.table import Reading
from wdsbuild.read.documents import Tally
from wdsbuild.read.find.given import find_files
from wdsbuild.read.mappers import TextMapper
from wdsbuild.reader import Reader


@pytest.fixture
def corpus(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    for name, doc in {"part-2.jsonl": A, "part-10.jsonl": B, "sub/wiki_00": C}.items():
        folder.put(f"data/{name}", jsonl([doc]))
    for name in ("README.md", ".hidden.jsonl", "logo.png", "dataset_info.json", "Makefile"):
        folder.put(f"data/{name}", "clutter")
    folder.put("data/current_chunk_incomplete", "")
    return folder


def names(paths, exclude=()):
    return [file.name for file in find_files(paths, exclude)[0]]


def documents(file):
    chunks = read_chunks(file, TextMapper(), Reading())
    return [doc for chunk in chunks for doc in parse(chunk, TextMapper(), Reading(), Tally())]


def test_a_folder_is_read_in_natural_order(corpus):
    files, passed_over = find_files("data")
    assert [file.name for file in files] == ["data/part-2.jsonl", "data/part-10.jsonl", "data/sub/wiki_00"]
    assert len(passed_over) == 6 and "data/README.md" in passed_over
    first = files[0]
    assert (first.url, first.size, first.portable) == (os.path.abspath(first.name), len(jsonl([A])), True)


@pytest.mark.parametrize(
    ("paths", "docs"),
    [
        ("data/*", [A, B, C]),
        ("data/**", [A, B, C]),
        ("**/*.jsonl", [A, B]),
        ("data/{part-10,part-{2..2}}.jsonl", [B, A]),
        (["data/sub", Path("data/part-2.jsonl")], [C, A]),
        ([["data/sub"], ["data/*.jsonl"]], [C, A, B]),
        ({"data/part-10.jsonl", "data/part-2.jsonl"}, [A, B]),
        (["data/README.md", "data/current_chunk_incomplete", "data/part-2.jsonl"], [A]),
        ("data/README.md", ["clutter"]),
    ],
)
def test_ways_to_name_files(corpus, paths, docs):
    assert list(Reader(paths)) == docs


def test_iterators_of_paths_are_paths(corpus):
    assert list(Reader(Path("data").glob("*art-*"))) == [A, B]
    assert list(Reader(iter(["data/part-10.jsonl", "data/part-2.jsonl"]))) == [A, B]


def test_an_existing_name_is_no_pattern(corpus):
    for name in ("[a] #1?.jsonl", "{1..2}.jsonl", "[b]/x.jsonl"):
        assert corpus.read(name, jsonl([D])) == [D]
    os.chdir("[b]")
    assert list(Reader("*.jsonl")) == [D]


def test_a_file_is_read_once(corpus):
    os.symlink("data/part-2.jsonl", "link.jsonl")
    files, passed_over = find_files(["link.jsonl", "data/*.jsonl"])
    assert [file.name for file in files] == ["link.jsonl", "data/part-10.jsonl"]
    assert passed_over == ["data/part-2.jsonl (already read)"]


def test_the_output_is_never_input(corpus):
    before = find_files("data")
    corpus.put("data/out/a.jsonl", jsonl([D]))
    exclude = [os.path.abspath("data/out")]
    assert find_files("data", exclude) == (before[0], ["data/out/a.jsonl (in the output folder)", *before[1]])
    assert names("data/**/*.jsonl", exclude) == ["data/part-2.jsonl", "data/part-10.jsonl"]
    assert names("data/out/a.jsonl", exclude) == ["data/out/a.jsonl"]
    with pytest.raises(UsageError, match="--out"):
        find_files("data/out/", exclude)


def test_an_earlier_build_in_a_folder_is_passed_over(corpus):
    for name in ("manifest.json", "train.index", "train-000000.tar.gz"):
        corpus.put(f"data/old/{name}", FORMATS["a.tar.gz"](DOCS))
    assert list(Reader("data")) == [A, B, C]


def test_uncommitted_documents_stop_the_read(corpus):
    corpus.put("data/current_chunk_incomplete", b"\x28\xb5\x2f\xfd")
    with pytest.raises(InputError, match=r"current_chunk_incomplete.*commit\(\)"):
        list(Reader("data"))
    assert list(Reader("data", on_error="skip")) == [A, B, C]


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        ("dta", "dta: no such file"),
        ("data/*.csv", "Nothing matches"),
        ("data/*.md", "passed over: data/README.md"),
        ("data/part-{2..3}.jsonl", "part-3.jsonl: no such file"),
        (["hello", "world"], r"iter\(texts\)"),
        (["My Very Own Corpus"], "no such file"),
        (["my big old corpus part 1.jsonl", "my big old corpus part 2.jsonl"], "no such file"),
        (["data", "data/sub", "This is a sentence."], "no such file"),
        ("x" * 5000, "no such file"),
        ("", "not a path"),
        ([], "empty"),
    ],
    ids=range(11),
)
def test_a_wrong_path_is_an_error(corpus, paths, words):
    with pytest.raises(InputError, match=words):
        find_files(paths)


@pytest.mark.parametrize("paths", [5, b"a.jsonl", {"text": A}, "part-{0..99999999999}.jsonl", "hf:"])
def test_what_is_no_input(paths):
    with pytest.raises(UsageError):
        find_files(paths)


@pytest.mark.parametrize("items", [DOCS, tuple(DOCS), files.records_of(DOCS), [A, {"text": B}, None, C, D]])
def test_lists_of_documents(items):
    (file,), _ = find_files(items)
    assert documents(file) == documents(file) == DOCS
    assert file.stamp == find_files(pickle.loads(pickle.dumps(items)))[0][0].stamp
    assert file.stamp != find_files(items[::-1])[0][0].stamp
    assert not file.portable


def test_tables_give_their_rows():
    table = files.table_of([A, None, B])
    assert list(Reader(table)) == list(Reader(table.to_pandas())) == [A, B]


def test_a_generator_survives_a_peek_and_may_reuse_its_record():
    docs = files.numbered(3000, width=40)

    def records():
        record = {"lock": threading.Lock()}
        for doc in docs:
            record["text"] = doc
            yield record

    (file,), _ = find_files(records())
    assert (file.stamp, file.portable) == (None, False)
    assert peek(file, TextMapper(), Reading(), 2) == peek(file, TextMapper(), Reading(), 2) == docs[:2]
    assert documents(file) == docs
    with pytest.raises(InputError, match="only once"):
        documents(file)


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.jsonl", "a.parquet"])
def test_a_pipe_survives_a_peek(tmp_path, name):
    docs = files.numbered(3000, width=40)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[FORMATS[name](docs)], daemon=True).start()
    (file,), _ = find_files(pipe)
    assert (file.stamp, file.portable) == (None, False)
    assert peek(file, TextMapper(), Reading(), 2) == docs[:2]
    assert documents(file) == docs


@pytest.mark.parametrize("ranges", [True, False])
def test_http(folder, ranges):
    for name in ("a.jsonl.zst", "a.parquet", "a.zip"):
        folder.put(name, FORMATS[name](DOCS))
    with http_server(folder.path, ranges=ranges) as server:
        assert list(Reader(server.url + "/a.{jsonl.zst,parquet,zip}?sign=secret")) == DOCS * 3
        assert names(server.url + "/a.zip?sign=secret") == [server.url + "/a.zip"]
        with pytest.raises(InputError, match="404"):
            Reader(server.url + "/*.zip")
        reader = Reader(server.url + "/a.parquet", on_error="skip")
        server.statuses["/a.parquet"] = 403
        with pytest.raises(StorageError, match="403"):
            list(reader)


def test_s3(bucket):
    objects = {"10.parquet": files.parquet([B]), "9.jsonl": jsonl([A]), ".git/a.jsonl": jsonl([C])}
    for name, data in objects.items():
        storage.write(f"{bucket}/data/{name}", data)
    assert list(Reader(bucket + "/data/")) == list(Reader(bucket + "/data/*")) == [A, B]


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(module.config, "HF_HUB_OFFLINE", True)
    return module


def test_save_to_disk(datasets, folder):
    data = datasets.Dataset.from_list(files.records_of(DOCS))
    data.save_to_disk(folder.path / "one", num_shards=2)
    folder.put("one/cache-0a1b.arrow", files.arrow(["a cache of map"]))
    assert list(Reader(folder.path / "one")) == list(Reader(data)) == DOCS
    (folder.path / "one/data-00001-of-00002.arrow").unlink()
    with pytest.raises(InputError, match="lacks data-00001"):
        Reader(folder.path / "one")

    datasets.DatasetDict(train=data).save_to_disk(folder.path / "single")
    assert list(Reader(folder.path / "single")) == DOCS
    datasets.DatasetDict(train=data, test=data).save_to_disk(both := folder.path / "both")
    with pytest.raises(UsageError, match=rf"Reader\('{both}/train'\)"):
        Reader(both)


def test_a_dataset_by_its_hub_name(datasets, folder):
    folder.put("set/train.jsonl", jsonl([A, B]))
    folder.put("set/test.jsonl", jsonl([C]))
    name = f"hf:{folder.path}/set"
    (file,), _ = find_files(name)
    assert file.portable and documents(pickle.loads(pickle.dumps(file))) == [A, B]
    assert list(Reader(name + ":default:test")) == list(Reader(name + "::test")) == [C]
    for suffix, words in ((":other", "other"), ("::dev", "no split 'dev', but train, test")):
        with pytest.raises(InputError, match=words):
            list(Reader(name + suffix))
    with pytest.raises(InputError, match="found: id, text"):
        list(Reader(name, text_key="body"))
    folder.put("set/train.jsonl", jsonl([D]))
    assert find_files(name)[0][0].stamp != file.stamp


def test_a_hub_dataset_is_pinned_to_its_commit(monkeypatch):
    def info(self, path, revision, timeout):
        return SimpleNamespace(sha=f"commit of {path} at {revision}")

    monkeypatch.setattr("huggingface_hub.HfApi.dataset_info", info)
    (file,), _ = find_files("hf:owner/set:en:test@refs/pr/1")
    assert (file.path, file.config, file.split) == ("owner/set", "en", "test")
    assert file.stamp == file.revision == "commit of owner/set at refs/pr/1"
