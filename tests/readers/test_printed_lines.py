"""The lines that a build of three samples prints for other trainers' readers run as they are."""

import fcntl
import textwrap
from pathlib import Path

import pytest

from tests.corpora import save
from wdsbuild.cli import main

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def printed(format, capsys):
    save(Path("in.jsonl"), ["1234567"] * 3)
    flags = ["--tokenizer", "bytes", "--validation-frac", "0", "--workers", "1", "--format", format]
    flags += [] if format == "megatron" else ["--seq-len", "8"]
    assert main(["build", "in.jsonl", "--out", "it's here", *flags]) == 0
    return textwrap.dedent(capsys.readouterr().out.partition("Load it with:\n")[2])


def test_megatron(capsys):
    pytest.importorskip("megatron.core")
    exec(printed("megatron", capsys), names := {})
    assert sum(map(len, names["shards"])) == 3


@pytest.mark.parametrize("format", ["mds", "mds-bytes"])
def test_mds(format, capsys):
    pytest.importorskip("streaming")
    with Path(__file__).with_name("test_mds.py").open() as lock:  # As its tests do, for their shared memory.
        fcntl.flock(lock, fcntl.LOCK_EX)
        exec(printed(format, capsys), names := {})
        assert len(list(names["samples"])) == 3
        names.clear()


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_hugging_face(format, capsys, monkeypatch):
    trl = pytest.importorskip("trl")
    from tests.readers.models import tiny_model
    from tests.readers.test_huggingface import byte_tokenizer

    config = trl.SFTConfig
    monkeypatch.setattr(trl, "SFTConfig", lambda **given: config(use_cpu=True, bf16=False, report_to="none", **given))
    exec(printed(format, capsys), names := {"model": tiny_model(), "tokenizer": byte_tokenizer()})
    assert len(names["dataset"]) == 3 and names["trainer"].train().global_step > 0
