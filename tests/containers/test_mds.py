"""MDS, read by the format's description. tests/readers/test_mds.py has the real reader."""

import errno
import hashlib
import json
import struct
import tempfile
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests import reference
from tests.corpora import assert_balanced, build, rows, save, texts
from wdsbuild import storage
from wdsbuild.cli import main
from wdsbuild.containers.base import ShardTarget, StoredSplit
from wdsbuild.containers.layout import Layout
from wdsbuild.containers.mds import container as shard_files
from wdsbuild.containers.mds.columns import column_of
from wdsbuild.containers.mds.container import Mds
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.errors import BadData, UsageError
from wdsbuild.rows import IDS, MASK, Rows

DOCUMENTS = texts(150)
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + eos_token }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}|{% endfor %}"
)


@pytest.fixture
def corpus(tmp_path):
    return save(tmp_path / "corpus.jsonl", DOCUMENTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def chat(tmp_path):
    """The input and options of a build of conversations: one to three exchanges, and in some a last question."""
    conversations = [
        {"messages": [{"role": ("user", "assistant")[turn % 2], "content": text} for turn in range(2 + number % 5)]}
        for number, text in enumerate(texts(40, words=3))
    ]
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    options = {"chat": True, "chat_template": tmp_path / "chat.jinja", "validation_frac": 0, "seq_len": 4096}
    return save(tmp_path / "chats.jsonl", conversations), options


def index_of(out, split="train"):
    return json.loads((out / split / "index.json").read_text())


def values(out, split="train"):
    """The bytes of each sample's one column."""
    found = []
    for entry in index_of(out, split)["shards"]:
        stored = entry["zip_data"] or entry["raw_data"]
        data = (out / split / stored["basename"]).read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == (stored["bytes"], stored["hashes"]["sha256"])
        data = zstandard.decompress(data) if entry["zip_data"] else data  # This refuses a frame without a size.
        count, *offsets = struct.unpack_from(f"<{entry['samples'] + 2}I", data)
        assert count == entry["samples"] and offsets[-1] == len(data) == entry["raw_data"]["bytes"]
        for start, stop in pairwise(offsets):
            assert struct.unpack_from("<I", data, start) == (stop - start - 4,)
            found.append(data[start + 4 : stop])
    return found


def as_value(ids, format):
    if format == "mds-bytes":
        return struct.pack(f"<{len(ids)}q", *ids)
    kind, code = (4, "B") if len(ids) < 256 else (5, "H") if len(ids) < 65536 else (6, "I")
    return struct.pack(f"<B{code}{len(ids)}i", kind, len(ids), *ids)


def assert_reads_back(out, expected, split="train"):
    """Both ways of reading give the `expected` ids."""
    dataset = OpenDataset.at(out)
    container = dataset.manifest.container
    stored = dataset.split(split)
    whole = Rows.concat([some for shard in range(len(stored.shards)) for some in container.read_shard(stored, shard)])
    assert [whole.row(number)[IDS].tolist() for number in range(len(whole))] == expected
    for number in {0, len(expected) // 2, len(expected) - 1}:
        assert container.read_sample(stored, number).columns[IDS].tolist() == expected[number]
    assert wdsbuild.verify(out)["ok"]


def inflate_beside(out):
    for path in out.glob("*/*.zstd"):
        path.with_suffix("").write_bytes(zstandard.decompress(path.read_bytes()))


@pytest.mark.parametrize(("format", "compression"), [("mds", "none"), ("mds", "zstd"), ("mds-bytes", "none")])
@pytest.mark.parametrize("pack", ["concat", "no-wrap", "none"])
def test_tokens_are_the_reference_builders(corpus, out, format, compression, pack):
    assert_balanced(build(corpus, out, format=format, compression=compression, pack=pack, max_count=40))
    for split, documents in reference.route(DOCUMENTS).items():
        expected = reference.columns(reference.pack(list(map(reference.as_bytes, documents)), pack, 64))[
            "input_ids.npy"
        ]
        assert values(out, split) == [as_value(ids, format) for ids in expected]
        assert_reads_back(out, expected, split)


@pytest.mark.parametrize("lengths", [[1, 255, 256, 65535, 65536], [255] * 2, [256] * 2, [65536] * 2])
def test_an_arrays_length_takes_as_few_bytes_as_hold_it(lengths):
    column = column_of(Layout("mds", "uint32", None))
    samples = Rows({IDS: np.arange(sum(lengths), dtype=np.uint32)}, np.array(lengths))
    expected = [as_value(samples.row(number)[IDS].tolist(), "mds") for number in range(len(lengths))]
    encoded = column.encode(samples)
    assert bytes(encoded.data()) == b"".join(struct.pack("<I", len(value)) + value for value in expected)
    decoded = column.decode(bytes(encoded.data()), np.r_[0, np.cumsum(encoded.sizes)])
    assert decoded.lengths.tolist() == lengths and (decoded.columns[IDS] == samples.columns[IDS]).all()


@pytest.mark.parametrize("options", [{}, {"concat_text": 50, "eos": "<e>"}])
def test_text(corpus, out, options):
    build(corpus, out, format="mds", tokenizer="none", validation_frac=0, max_size="4kB", **options)
    joined = "".join(f"{text}<e>" for text in DOCUMENTS)
    expected = [joined[start : start + 50] for start in range(0, len(joined) - 49, 50)] if options else DOCUMENTS
    assert [value.decode() for value in values(out)] == expected
    assert {(*entry["column_names"], *entry["column_encodings"]) for entry in index_of(out)["shards"]} == {
        ("text", "str")
    }
    assert_reads_back(out, [list(text.encode()) for text in expected])


def test_llm_foundrys_splits_a_raw_one_and_an_empty_one(corpus, tmp_path, out):
    records = [{"text": "Grüße", "meta": {"n": number}} for number in range(5)]
    splits = {"train": corpus, "val": save(tmp_path / "val.jsonl", ["short"])}
    splits["test"] = save(tmp_path / "test.jsonl", records)
    build(None, out, format="mds", split=splits, raw="test", subset="train_small=train:7", shuffle=True, prefix="c4")
    assert values(out, "train_small") == values(out)[:7]
    assert index_of(out, "val") == {"shards": [], "version": 2}
    assert list(map(json.loads, values(out, "test"))) == records
    assert wdsbuild.verify(out)["ok"] and main(["inspect", str(out), "--split", "test"]) == 0


@pytest.mark.parametrize("train_on", ["assistant", "last", "all"])
def test_turns_hold_the_ids_and_mask_of_a_tar_build(chat, tmp_path, out, train_on):
    chats, options = chat
    tar = build(chats, tmp_path / "tar", pack="none", train_on=train_on, **options)
    assert build(chats, out, format="mds", train_on=train_on, **options)["ledger"] == tar["ledger"]
    examples = list(map(json.loads, values(out)))
    assert [json.dumps(turns).encode() for turns in examples] == values(out)
    expected = rows(tmp_path / "tar")
    for turns, ids, mask in zip(examples, expected, rows(tmp_path / "tar", member="loss_mask.npy"), strict=True):
        runs = [(turn[key], key == "labels") for turn in turns for key in ("input_ids", "labels")]
        runs.append((turns[-1].get("trailing_ids", []), False))
        assert [(id, trained) for run, trained in runs for id in run] == list(zip(ids, mask))
        assert all(turn["labels"] for turn in turns)
    assert max(map(len, examples)) == (3 if train_on == "assistant" else 1)
    assert {"trailing_ids" in turns[-1] for turns in examples} == {train_on != "all"}
    assert_reads_back(out, expected)


@given(st.lists(st.lists(st.tuples(st.integers(0, 65535), st.booleans()), min_size=1), min_size=1, max_size=5))
def test_any_mask_comes_back_within_the_planned_size(examples):
    examples = [example for example in examples if any(trained for _, trained in example)]
    examples += [[(65535, True), (65535, False)] * 9, [(65535, True)]]
    ids, mask = zip(*(token for example in examples for token in example))
    samples = Rows({IDS: np.array(ids, np.uint16), MASK: np.array(mask, np.uint8)}, np.array(list(map(len, examples))))
    column = column_of(Layout("mds", "uint16", None, masks=True))
    encoded = column.encode(samples)
    assert (encoded.sizes <= column.most_bytes(samples.lengths)).all()
    decoded = column.decode(encoded.data(), np.r_[0, np.cumsum(encoded.sizes)])
    assert decoded.lengths.tolist() == samples.lengths.tolist()
    assert (decoded.columns[IDS].tolist(), decoded.columns[MASK].tolist()) == (list(ids), list(mask))


def test_examples_over_the_length_are_dropped_unless_asked_otherwise(chat, tmp_path):
    chats, options = chat

    def documents(name, **more):
        return build(chats, tmp_path / name, **options | {"seq_len": 100} | more)["ledger"]["documents"]

    assert documents("default", format="mds") == documents("tar")
    assert 0 < len(values(tmp_path / "default")) < 40
    assert documents("whole", format="mds", pack="none")["kept"] == 40
    assert documents("cut", format="mds", too_long="truncate")["truncated"]
    assert wdsbuild.verify(tmp_path / "cut")["ok"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"pack": "best-fit"}, "reads no masks"),
        ({"boundaries": True}, "reads no masks"),
        ({"compression": "gzip"}, "none or zstd"),
        ({"template": "{text}", "completion": "{text}", "pack": "pad"}, "packs by itself"),
        *(
            ({"subset": f"{name}=train:1"}, f"Give the split '{name}' another name")
            for name in ("documents", "provenance", "Tokenizer", "manifest.json", "build.json", "run.json", "readme.md")
        ),
    ],
)
def test_what_it_cannot_hold_is_refused_before_any_work(corpus, out, options, advice):
    with pytest.raises(UsageError, match=advice):
        build(corpus, out, format="mds", **options)
    assert not out.exists()


def test_shards_keep_to_their_caps(corpus, out, monkeypatch):
    shards = build(corpus, out, format="mds", max_size=3000)["splits"]["train"]["shards"]
    assert 2700 < max(shard["bytes"] for shard in shards) <= 3000
    monkeypatch.setattr(Mds, "most_shard_bytes", 3000)
    with pytest.raises(wdsbuild.Error, match="Ask for more shards"):
        build(corpus, out, format="mds", shards=1, overwrite=True)


def test_a_large_shard_is_the_same_however_its_samples_come_and_wait(tmp_path, monkeypatch):
    container = Mds("mds", "zstd")
    samples = Rows.of_matrices({IDS: np.random.default_rng(0).zipf(1.3, (1500, 1024)).astype(np.uint16)})
    target = ShardTarget(str(tmp_path), "train-", 0, 0, Layout("mds", "uint16", 1024), 1)
    shard = container.write_shard(target, [samples])
    spooled = tempfile.SpooledTemporaryFile
    monkeypatch.setattr(tempfile, "SpooledTemporaryFile", lambda size: spooled(10_000))
    assert container.write_shard(target, samples.slices(7)) == shard
    split = StoredSplit(target.folder, "train", target.layout, 1, [shard])
    assert (Rows.concat(list(container.read_shard(split, 0))).columns[IDS] == samples.columns[IDS]).all()
    assert (container.read_sample(split, 1400).columns[IDS] == samples.row(1400)[IDS]).all()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shard_files.pickle, "dump", full)
    with pytest.raises(wdsbuild.Error, match="Set TMPDIR"):
        container.write_shard(replace(target, number=1), [samples])
    assert [path.name for path in tmp_path.iterdir()] == [shard.name]


def test_one_sample_of_a_plain_shard_takes_two_small_reads(corpus, out, monkeypatch):
    build(corpus, out, format="mds")
    dataset = OpenDataset.at(out)
    sizes = []
    read = storage.read
    monkeypatch.setattr(storage, "read", lambda url, start, stop: sizes.append(stop - start) or read(url, start, stop))
    dataset.manifest.container.read_sample(dataset.split("train"), 100)
    assert sizes == [8, 4 + 2 + 64 * 4]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_any_damage_is_named_and_none_gives_a_traceback(tmp_path, out, compression, capsys):
    corpus = save(tmp_path / "small.jsonl", ["abcdefg"])
    build(corpus, out, format="mds", compression=compression, seq_len=4, validation_frac=0)
    (path,) = out.glob("train/train-*")
    sound = path.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 0x41]) + sound[at + 1 :] for at in range(len(sound))]
    for number, data in enumerate([b"", sound[:9], sound[:-1], sound + b"x", *flipped[:16], *flipped[-44:]]):
        path.write_bytes(data)
        with pytest.raises(wdsbuild.Error, match=path.name):
            wdsbuild.verify(out)
        status = main(["inspect", str(out)])
        assert (status, f"{path.name} is damaged" in capsys.readouterr().err) in [(0, False), (1, True)]
        assert status or number > 1


@pytest.mark.parametrize(
    ("layout", "value", "fault"),
    [
        (Layout("mds", "uint16", 2), as_value([1, 2, 3], "mds"), "has 3 tokens, not 2"),
        (Layout("mds", "uint16", 2), as_value([1, -2], "mds"), "the id -2"),
        (Layout("mds", "uint16", None), b"", "not a flat array"),
        (Layout("mds-bytes", "uint16", 2), bytes(17), "not a flat array"),
        (Layout("mds", "uint16", None, True), b'[{"input_ids": [1], "labels": []}]', "labels"),
        (Layout("mds", "uint16", None, True), b'[{"input_ids": [1], "labels": [-100]}]', "the id -100"),
        (Layout("txt", "uint8", None), b"\xff", "not UTF-8"),
        (Layout("txt", "uint32", 2), "é".encode(), "has 1 characters, not 2"),
        (Layout("json", "uint8", None), b"{", "not JSON"),
    ],
)
def test_a_sample_is_checked_apart_from_any_checksum(layout, value, fault):
    with pytest.raises(BadData, match=fault):
        column_of(layout).decode(struct.pack("<I", len(value)) + value, np.array([0, 4 + len(value)]))


def test_verify_checks_the_index_and_the_readers_inflated_copies(corpus, out):
    build(corpus, out, format="mds", compression="zstd", shards=2)
    inflate_beside(out)
    (out / "train/train-000000.mds.tmp").write_bytes(b"begun")
    assert wdsbuild.verify(out)["ok"]
    (out / "train/train-000001.mds").write_bytes((out / "train/train-000000.mds").read_bytes())
    (out / "validation/index.json").write_text('{"shards": [], "version": 2}')
    with pytest.raises(wdsbuild.Error, match=r"(?s)validation/index\.json.*would read train/train-000001\.mds instead"):
        wdsbuild.verify(out)


@pytest.mark.parametrize("options", [{"format": "mds", "compression": "zstd"}, {"format": "mds"}, {}])
@pytest.mark.parametrize("is_finished", [True, False])
def test_overwriting_removes_the_inflated_copies(corpus, tmp_path, out, options, is_finished):
    build(corpus, out, format="mds", compression="zstd", shards=3)
    inflate_beside(out)
    (out / "train/train-000000.mds.tmp").write_bytes(b"begun")
    if not is_finished:
        (out / "manifest.json").unlink()
    build(corpus, out, seq_len=32, overwrite=True, **options)
    build(corpus, tmp_path / "fresh", seq_len=32, **options)
    assert {path.relative_to(out) for path in out.rglob("*")} == {
        path.relative_to(tmp_path / "fresh") for path in (tmp_path / "fresh").rglob("*")
    }
    assert wdsbuild.verify(out)["ok"]


def test_the_loading_lines_suit_the_place(corpus, out, capsys):
    assert main(["build", str(corpus), "--out", str(out), "--format", "mds", "--tokenizer", "bytes"]) == 0
    assert f"StreamingDataset(local='{out}', split='train'" in capsys.readouterr().out
    assert "StreamingDataset(local='.', split='train'" in (out / "README.md").read_text()
    manifest = OpenDataset.at(out).manifest
    assert f"local='{out}'" in manifest.loading_lines(f"file://{out}")[-1]
    assert "Copy that folder" in manifest.loading_lines("https://example.org/data")[1]
    remote = manifest.loading_lines("s3a://bucket/data")[-1]
    assert "StreamingDataset(remote='s3://bucket/data', local='mds-" in remote
    shards = manifest.splits["train"].shards
    shards[0] = msgspec.structs.replace(shards[0], sha256="other")
    assert manifest.loading_lines("s3a://bucket/data")[-1] != remote
