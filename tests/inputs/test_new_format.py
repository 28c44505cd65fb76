"""A format is one file and one line. With them it is read from folders and archives, compressed, and by workers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.corpora import build, digests, texts
from tests.inputs import netstrings
from tests.inputs.files import DOCS, gz, jsonl, tar, zst
from wdsbuild.errors import InputError
from wdsbuild.read import filetypes
from wdsbuild.reader import Reader

DOCUMENTS = texts(300)


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(filetypes, "FILE_TYPES", [*filetypes.FILE_TYPES, netstrings.NETSTRINGS])


def save_files(folder, files):
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def expected_digests(tmp_path):
    build(save_files(tmp_path / "plain", {"a.jsonl": jsonl(DOCUMENTS)}), tmp_path / "expected")
    return digests(tmp_path / "expected")


FIRST = netstrings.dumps(DOCUMENTS[:100])
REST = netstrings.dumps(DOCUMENTS[100:])
LAYOUTS = {
    "by suffix": {"a.nets": FIRST, "b.nets": REST},
    "by magic bytes": {"part-00000": FIRST, "part-00001": REST},
    "compressed": {"a.nets.gz": gz(FIRST), "b.nets.zst": zst(REST)},
    "in a tar": {"a.tar.gz": gz(tar({"a.nets": FIRST, "b.nets.zst": zst(REST)}))},
    "beside another format": {"a.nets": FIRST, "b.jsonl": jsonl(DOCUMENTS[100:])},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_builds_what_the_same_documents_in_json_do(registered, tmp_path, layout):
    build(save_files(tmp_path / "in", LAYOUTS[layout]), tmp_path / "out")
    assert digests(tmp_path / "out") == expected_digests(tmp_path)


def test_it_is_unknown_until_it_is_listed(tmp_path):
    with pytest.raises(InputError, match=r"holds no data files.*\.warc, \.tar or \.zip\."):
        build(save_files(tmp_path / "in", LAYOUTS["by suffix"]), tmp_path / "out")


def test_advice_names_its_suffix(registered, tmp_path):
    with pytest.raises(InputError, match=r"must end with \.jsonl, .* or \.nets\."):
        build(save_files(tmp_path / "in", {"a.png": b"\0"}), tmp_path / "out")


def test_its_fields_can_be_used(registered, folder):
    assert folder.read("a.nets", netstrings.dumps(DOCS), where="number > 2") == DOCS[2:]


@pytest.mark.parametrize(
    ("ending", "message"), [(b"1:\xff,", r"a\.nets, string 5: .*UTF-8"), (b"9:cut", r"a\.nets: the file is cut short")]
)
def test_its_faults_are_told_or_skipped(registered, tmp_path, ending, message):
    path = tmp_path / "a.nets"
    path.write_bytes(netstrings.dumps(DOCS) + ending)
    with pytest.raises(InputError, match=message):
        list(Reader(path))
    assert list(Reader(path, on_error="skip")) == DOCS


# Python runs this as each process starts, so it stands for a line in the table.
SITECUSTOMIZE = """
from tests.inputs.netstrings import NETSTRINGS
from wdsbuild.read import filetypes
filetypes.FILE_TYPES.append(NETSTRINGS)
"""
PROGRAM = """
import os, sys, threading
from tests.corpora import build
if sys.argv[1] == "spawned":  # A process with a second thread is never forked.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
build("in", "out", workers=2)
print(os.getpid())
"""


@pytest.mark.parametrize("start", ["as usual", "spawned"])
def test_workers_decode_it(tmp_path, start):
    save_files(tmp_path / "in", LAYOUTS["in a tar"])
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    log = tmp_path / "decoders"
    paths = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    environment = os.environ | {"PYTHONPATH": paths, netstrings.LOG_VARIABLE: str(log)}
    driver = subprocess.check_output([sys.executable, "-c", PROGRAM, start], cwd=tmp_path, env=environment, text=True)
    assert set(log.read_text().split()) - {driver.strip()}
    assert digests(tmp_path / "out") == expected_digests(tmp_path)
