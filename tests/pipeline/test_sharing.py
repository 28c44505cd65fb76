"""Large inputs are shared out among the workers, and scans are tasks. Neither changes a byte."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests.corpora import build, digests, manifest_of, save, shard_paths, texts
from wdsbuild.errors import Error, InputError
from wdsbuild.execution import processes
from wdsbuild.inspection import verify
from wdsbuild.options.table import Reading
from wdsbuild.pack.packers import no_wrap
from wdsbuild.pipeline.pack import Endings
from wdsbuild.read import parts
from wdsbuild.read.chunks import ByteCounter
from wdsbuild.read.find.given import find_files
from wdsbuild.read.formats import jsontext
from wdsbuild.reader import parser_for
from wdsbuild.store import tokenize, work_units

DOCUMENTS = texts(600)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 5000)


@pytest.fixture
def feeders(monkeypatch):
    """The groups that each feeder was given."""
    monkeypatch.setattr(work_units, "LEAST_FED_BYTES", 1)
    lanes = []
    monkeypatch.setattr(tokenize, "feeder_lanes", lambda *given: lanes.extend(work_units.feeder_lanes(*given)) or lanes)
    return lanes


def parts_in(path, **reading):
    (file,), _ = find_files(path)
    return parts.parts_of(file, parser_for(Reading(**reading), [file], "A test"))


def origins(out):
    return pq.read_table(f"{out}/documents", columns=["file", "record", "fate"]).to_pylist()


@given(
    st.lists(st.sampled_from([b"\n", b'"a"\n', b'"long, long, long line"\r\n']), min_size=12),
    st.integers(1, 8),
    st.booleans(),
)
def test_each_line_is_in_one_range(tmp_path_factory, lines, part_bytes, is_ended):
    path = tmp_path_factory.mktemp("ranges") / "a.jsonl"
    data = b'"first"\n' + b"".join(lines) + (b"" if is_ended else b'"last"')
    path.write_bytes(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PART_BYTES", part_bytes)
        patch.setattr(jsontext, "CHUNK_BYTES", 5)
        fragments = [lines for part in parts_in(path) for lines in part.contents(None, ByteCounter(), False)]
    found = []
    for fragment in fragments:
        first = int(fragment.place(0).rpartition(" ")[2])
        found += [(number, line) for number, line in enumerate(fragment.data.split(b"\n"), first) if line]
    assert found == [(number, line) for number, line in enumerate(data.split(b"\n"), 1) if line]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_file_in_parts_gives_what_it_gives_whole(tmp_path, request, name):
    path = tmp_path / name
    documents = [text if number % 50 else "" for number, text in enumerate(DOCUMENTS, 1)]
    if name == "a.jsonl":
        save(path, documents)
    else:
        pq.write_table(pa.table({"text": documents}), path, row_group_size=13)
    inputs = [save(tmp_path / "before.jsonl", texts(5, 1)), path, save(tmp_path / "after.jsonl", texts(5, 2))]
    build(inputs, tmp_path / "whole")
    request.getfixturevalue("small_parts")
    assert len(parts_in(path)) > 5
    build(inputs, tmp_path / "parts", workers=2)
    assert digests(tmp_path / "parts") == digests(tmp_path / "whole")
    assert manifest_of(tmp_path / "parts")["ledger"] == manifest_of(tmp_path / "whole")["ledger"]
    assert origins(tmp_path / "parts") == origins(tmp_path / "whole")


def test_a_bad_line_in_a_part_is_named(tmp_path, small_parts, monkeypatch):
    path = save(tmp_path / "a.jsonl", DOCUMENTS)
    path.write_bytes(path.read_bytes() + b"{oops\n")
    with pytest.raises(InputError, match=r"a\.jsonl, line 601: not valid JSON"):
        build(path, tmp_path / "out")
    monkeypatch.setattr(jsontext, "MOST_COUNTED_BYTES", 0)
    with pytest.raises(InputError, match=r"line \d+ of those that start at byte [\d,]+ or later"):
        build(path, tmp_path / "out")


def test_what_cannot_be_read_from_the_middle_stays_whole(tmp_path, small_parts):
    plain = save(tmp_path / "a.jsonl", DOCUMENTS)
    (tmp_path / "array.json").write_text(json.dumps([{"text": text} for text in DOCUMENTS], indent=1))
    (tmp_path / "wide.jsonl").write_text(plain.read_text(), "utf-16")
    (tmp_path / "hidden.jsonl").write_bytes(save(tmp_path / "a.jsonl.zst", DOCUMENTS).read_bytes())
    assert not any(parts_in(tmp_path / name) for name in ("array.json", "wide.jsonl", "hidden.jsonl", "a.jsonl.zst"))
    assert not parts_in(plain, encoding="cp1252")
    assert not parts_in(plain, text_key="other")


def test_a_hub_dataset_is_read_file_by_file(tmp_path):
    pytest.importorskip("datasets")
    for number in range(3):
        save(tmp_path / f"set/train-{number}.jsonl", DOCUMENTS[200 * number : 200 * (number + 1)])
    assert len(parts_in(f"hf:{tmp_path}/set")) == 3
    build(f"hf:{tmp_path}/set", tmp_path / "hub", workers=2)
    build(iter(DOCUMENTS), tmp_path / "plain")
    assert digests(tmp_path / "hub") == digests(tmp_path / "plain")
    assert [row["record"] for row in origins(tmp_path / "hub")] == list(range(600))


@pytest.mark.parametrize("options", [{}, {"limit": 450}])
def test_a_feeder_shares_out_one_stream(tmp_path, small_units, feeders, options):
    path = save(tmp_path / "a.jsonl.zst", DOCUMENTS)
    build(path, tmp_path / "one", **options)
    assert not feeders
    build(path, tmp_path / "fed", workers=3, **options)
    assert feeders == [[0]]
    assert digests(tmp_path / "fed") == digests(tmp_path / "one")
    assert origins(tmp_path / "fed") == origins(tmp_path / "one")


def test_a_feeders_fault_stops_the_build(tmp_path, feeders):
    path = save(tmp_path / "a.jsonl.zst", DOCUMENTS)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut short"):
        build(path, tmp_path / "out", workers=2)
    assert feeders


def test_a_feeder_that_dies_stops_the_build(tmp_path, feeders, monkeypatch):
    def die(record):
        os.kill(os.getpid(), signal.SIGKILL)

    receive = processes._Worker.receive  # A slow driver gives the feeder time to die before any worker asks.
    monkeypatch.setattr(processes._Worker, "receive", lambda worker: time.sleep(0.3) or receive(worker))
    with pytest.raises(Error, match="process that reads a large file has ended"):
        build(save(tmp_path / "a.jsonl", DOCUMENTS), tmp_path / "out", workers=2, limit=500, transform=die)


@given(st.lists(st.integers(1, 20), min_size=1), st.integers(1, 12))
def test_endings_are_those_of_cutting_one_by_one(lengths, width):
    endings = Endings.of(np.array(lengths), width)
    for filled in range(width):
        assert endings.after(filled) == (filled + no_wrap(np.array(lengths), width, filled).sum()) % width


@pytest.mark.parametrize("options", [{"pack": "no-wrap"}, {"pack": "none", "shuffle": True, "max_size": "50kB"}])
def test_scans_give_the_same_in_any_number_of_tasks(tmp_path, small_units, options):
    path = save(tmp_path / "a.jsonl", DOCUMENTS)
    build(path, tmp_path / "one", compression="none", **options)
    build(path, tmp_path / "many", compression="none", memory="50kB", workers=2, **options)
    assert digests(tmp_path / "many") == digests(tmp_path / "one")
    if "max_size" in options:
        assert 40_000 < max(Path(shard).stat().st_size for shard in shard_paths(tmp_path / "many")) <= 50_000


def test_verify_finds_the_same_on_all_cores(tmp_path, monkeypatch):
    build(iter(DOCUMENTS), tmp_path / "out", shards=4)
    monkeypatch.setattr(verify, "LEAST_SHARED_BYTES", 0)
    assert wdsbuild.verify(tmp_path / "out")["ok"]
    shard = Path(shard_paths(tmp_path / "out")[2])
    shard.write_bytes(shard.read_bytes()[:-1])
    assert [problem["file"] for problem in verify.examine(tmp_path / "out")["problems"]] == [shard.name]
