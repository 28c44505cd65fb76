"""A folder gives each document once, and no file that is not of the corpus; or it is refused with a remedy."""

import json
import re
import shlex
import shutil
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

import fsspec
import huggingface_hub.constants
import pytest

import wdsbuild
from tests.inputs.files import COMPRESSORS, A, B, C, gz, jsonl, parquet, tar, zipped
from tests.servers import serving
from wdsbuild import storage
from wdsbuild.errors import Error
from wdsbuild.reader import Reader

CARD = b"""---
configs:
- config_name: sample
  data_files: sample/*/*
- config_name: default
  data_files:
  - split: train
    path: data/*/*
- config_name: old
  data_dir: data/2013
---
"""
REPOSITORY = {
    "README.md": CARD,
    "data/2013/0.parquet": parquet([A]),
    "data/2014/0.parquet": parquet([B]),
    "sample/10BT/0.parquet": parquet([B]),
}
BUILD = {"tokenizer": "bytes", "seq_len": 8, "validation_frac": 0, "workers": 1}


def put(root, files):
    for name, data in files.items():
        storage.write(f"{root}/{name}", data)
    return str(root)


def remedy(inputs, words):
    """The inputs that the refusal ends with."""
    with pytest.raises(Error, match=words) as caught:
        Reader(inputs, on_error="skip")
    return shlex.split(str(caught.value).rpartition(": ")[2])


def ways_to_reach(root, files):
    put(root, files)
    top = sorted({name.partition("/")[0] for name in files})
    return [str(root), f"{root}/*", f"{root}/**", [f"{root}/{name}" for name in top]]


DATA = jsonl([A, B])
COPIES = {
    **{suffix: {"a.jsonl": DATA, f"a.jsonl.{suffix}": pack(DATA)} for suffix, pack in COMPRESSORS.items()},
    "two compressions": {"a.jsonl.gz": gz(DATA), "a.jsonl.xz": COMPRESSORS["xz"](DATA)},
    "tgz": {"a.tar": tar({"0.jsonl": DATA}), "a.tgz": gz(tar({"0.jsonl": DATA}))},
    "folder": {"a.tar.gz": gz(tar({"a/README": b"Hi", "a/0.jsonl": DATA})), "a/0.jsonl": DATA},
    "in place": {"download.zip": zipped({"0.jsonl": DATA}), "0.jsonl": DATA},
    "elsewhere": {"raw/v1.zip": zipped({"x/0.jsonl": DATA}), "unpacked/x/0.jsonl": DATA},
    "texts": {
        "a.zip": zipped({"0.txt": A.encode(), "1.txt": B.encode()}),
        "a/0.txt": A.encode(),
        "a/1.txt": B.encode(),
    },
}


@pytest.mark.parametrize("name", COPIES)
def test_a_file_beside_its_packed_copy(tmp_path, name):
    for inputs in ways_to_reach(tmp_path, COPIES[name]):
        assert list(Reader(remedy(inputs, "read twice"))) == [A, B]


def test_a_file_that_only_has_the_name_and_size_of_a_member(tmp_path):
    put(tmp_path, {"a.zip": zipped({"0.jsonl": jsonl(["one"])}), "b/0.jsonl": jsonl(["two"])})
    assert list(Reader(tmp_path)) == ["one", "two"]


@pytest.mark.parametrize("name", ["removed/2_quality/0.jsonl", "output/Rejected/0.jsonl", "dropped.jsonl"])
def test_what_a_filter_threw_out(tmp_path, name):
    for inputs in ways_to_reach(tmp_path, {"output/0.jsonl": DATA, name: jsonl([C])}):
        assert list(Reader(remedy(inputs, "threw out"))) == [A, B]
    assert list(Reader(tmp_path / name)) == [C]


@pytest.mark.parametrize(("suffix", "count", "stray"), [("py", 1, "requirements.txt"), ("html", 3, "notes.md")])
def test_a_source_tree(tmp_path, suffix, count, stray):
    sources = {f"src/{n}.{suffix}": f"<html>{n}".encode() for n in range(count)}
    put(tmp_path, sources | {stray: b"numpy"})
    remedy(tmp_path, "no source code")
    assert list(Reader(f"{tmp_path}/**/*.{suffix}", separator="none")) == [data.decode() for data in sources.values()]
    assert list(Reader(tmp_path / stray)) == ["numpy"]


def test_data_beside_its_scripts(tmp_path):
    assert list(Reader(put(tmp_path / "a", {"0.jsonl": DATA} | {f"{n}.py": b"" for n in range(5)}))) == [A, B]
    assert list(Reader(put(tmp_path / "b", {"input.txt": A.encode(), "prepare.py": b"", "train.py": b""}))) == [A]


def test_overlapping_configs(tmp_path):
    for inputs in [*ways_to_reach(tmp_path, REPOSITORY), f"{tmp_path}/**/*.parquet"]:
        assert list(Reader(remedy(inputs, "one config"))) == [A, B]
    assert list(Reader(tmp_path / "data")) == [A, B]
    assert list(Reader([tmp_path / "data/2013", tmp_path / "sample"])) == [A, B]


def test_overlapping_configs_in_the_hub_cache(tmp_path):
    cache = tmp_path / "datasets--owner--name"
    put(cache, {"refs/main": b"abc", "trees/abc.json": b'{"files": {}}'})
    for number, (name, data) in enumerate(REPOSITORY.items()):
        put(cache, {f"blobs/{number:064}": data})
        link = cache / "snapshots/abc" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(cache / f"blobs/{number:064}")
    for inputs in (tmp_path, cache, cache / "snapshots/abc"):
        assert list(Reader(remedy(inputs, "one config"))) == [A, B]


@pytest.mark.parametrize("format", ["npy", "parquet", "arrow"])
@pytest.mark.parametrize("is_finished", [True, False])
def test_an_earlier_build_in_the_folder(tmp_path, format, is_finished):
    put(tmp_path, {"a.parquet": parquet([A, B])})
    wdsbuild.build(tmp_path / "a.parquet", tmp_path / "runs/out", format=format, id_key="id", **BUILD)
    if not is_finished:
        (tmp_path / "runs/out/manifest.json").unlink()
    for inputs in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**", f"{tmp_path}/**/*.parquet"):
        assert list(Reader(inputs)) == [A, B], inputs


def test_a_store_beside_text(tmp_path):
    put(tmp_path, {"in/a.jsonl": jsonl(["one"]), "other/a.jsonl": jsonl(["two"])})
    wdsbuild.tokenize(tmp_path / "in", tmp_path / "in/tokens", tokenizer="bytes", workers=1)
    for inputs in (tmp_path / "in", f"{tmp_path}/in/*"):
        assert list(Reader(inputs)) == ["one"]
    put(tmp_path, {"other/a.jsonl": jsonl(["two"])})
    shutil.move(tmp_path / "in/tokens", tmp_path / "other")
    assert list(Reader(remedy(tmp_path / "other", "was made of a.jsonl"))) == ["two"]
    manifest = wdsbuild.build([tmp_path / "other", tmp_path / "other/tokens"], tmp_path / "out", **BUILD)
    assert manifest["ledger"]["documents"]["kept"] == 2


QUOTING = "The model printed\n<|endoftext|>\nand then again\n<|endoftext|>\nUntil it stopped."


@pytest.mark.parametrize("name", ["{:07}-0a1b.txt", "page_{}.txt", "train_{:06}.txt"])
@pytest.mark.parametrize("odd", [0, 29])
def test_one_page_among_many_quotes_a_marker(folder, name, odd):
    pages = [QUOTING if n == odd else "A line.\n" * (150 if n == 5 else 1) for n in range(30)]
    members = {name.format(n): page.encode() for n, page in enumerate(pages)}
    assert folder.read("a.tar", tar(members)) == pages
    assert folder.read("b.tar", tar({"urlsf_subset00-1_data.xz": COMPRESSORS["xz"](tar(members))})) == pages
    assert list(Reader(put(folder.path / "in", members))) == pages


def test_most_files_have_markers(folder):
    members = {f"{n}.txt": QUOTING.encode() for n in range(30)}
    assert "looks like many" in folder.error("a.tar", tar(members))
    with pytest.raises(Error, match="looks like many"):
        list(Reader(put(folder.path / "in", members)))


class Hub(BaseHTTPRequestHandler):
    """Serves REPOSITORY as the hub does."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        status = 200
        if match := re.search(r"/resolve/\w+/(.*)", unquote(address.path)):
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            status, body = 206, REPOSITORY[match[1]][first : last + 1]
        elif match := re.search(r"/tree/\w+/?(.*)", unquote(address.path)):
            folders = {str(folder) for path in REPOSITORY for folder in PurePosixPath(path).parents} - {"."}
            start = match[1] and f"{match[1]}/"
            paths = [path for path in (*REPOSITORY, *folders) if path.startswith(start)]
            if "recursive=true" not in address.query.lower():
                paths = [path for path in paths if "/" not in path[len(start) :]]
            kinds = {path: "directory" if path in folders else "file" for path in paths}
            sizes = {path: len(REPOSITORY.get(path, b"")) for path in paths}
            body = json.dumps(
                [{"type": kinds[p], "path": p, "size": sizes[p], "oid": "a" * 40} for p in paths]
            ).encode()
        else:
            body = json.dumps({"id": "owner/name", "sha": "0" * 40}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_overlapping_configs_on_the_hub(monkeypatch):
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Hub)) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": endpoint, "token": False})
        root = f"hf://datasets/owner/name{server.server_port}"
        for inputs in (root, f"{root}/**/*.parquet"):
            assert list(Reader(remedy(inputs, "one config"))) == [A, B]
