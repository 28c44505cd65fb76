import json

import numpy as np
import pytest

import wdsbuild
from tests.loading.common import EOS, build, rows_of, stored, texts_of
from wdsbuild.errors import UsageError

FIELDS = ["labels", "attention_mask", "position_ids", "segment_ids"]
TEXTS = texts_of(70, longest=30)


def in_order(folder, **options):
    return list(wdsbuild.Loader(folder, batch_size=5, shuffle=False, pad_last=True, **options))


def real_rows(batches, name="input_ids"):
    return [row for batch in batches for row in batch[name][batch["sample_mask"]].tolist()]


def positions_of(segments):
    return [segments[:at].count(segment) if segment else 0 for at, segment in enumerate(segments)]


@pytest.mark.parametrize(
    "options",
    [
        {"boundaries": True},
        {"remainder": "pad"},
        {"pack": "best-fit"},
        {"pack": "no-wrap", "boundaries": True},
        {"pack": "pad"},
        {"pack": "pad", "pad_side": "left"},
        {"template": "Q {text}", "completion": "yes", "seq_len": 64, "pack": "best-fit"},
    ],
    ids=str,
)
def test_fields_follow_the_stored_masks(tmp_path, options):
    folder = build(tmp_path / "out", [{"text": text} for text in TEXTS], **options)
    ids, segments, mask = (stored(folder, column) for column in ("input_ids", "segment_ids", "loss_mask"))
    is_target = np.array(mask, bool) & (np.diff(segments, prepend=0) == 0)
    expected = {
        "input_ids": ids,
        "labels": np.where(is_target, ids, -100).tolist(),
        "attention_mask": np.sign(segments).tolist(),
        "position_ids": [positions_of(row) for row in segments],
        "segment_ids": segments,
    }
    plain, shifted = in_order(folder, fields=FIELDS), in_order(folder, fields=FIELDS, shift=True)
    for name, rows in expected.items():
        assert real_rows(plain, name) == rows
        assert real_rows(shifted, name) == [row[1:] if name == "labels" else row[:-1] for row in rows]
    assert wdsbuild.Dataset(folder)[3]["loss_mask"].tolist() == is_target[3].tolist()


@pytest.mark.parametrize(
    "options", [{}, {"pack": "no-wrap"}, {"bos": "<|endoftext|>"}, {"bos": "^", "eos": "none"}], ids=str
)
def test_derived_segments_equal_those_that_a_build_would_store(tmp_path, options):
    bare, marked = (
        build(tmp_path / "bare", TEXTS, **options),
        build(tmp_path / "marked", TEXTS, boundaries=True, **options),
    )
    assert not stored(bare, "segment_ids")
    for name in ("attention_mask", "position_ids", "segment_ids"):
        assert rows_of(in_order(bare, fields=name), name) == rows_of(in_order(marked, fields=name), name)


@pytest.mark.parametrize("options", [{"format": "pth"}, {"format": "open-lm"}, {"compression": "none"}], ids=str)
def test_every_format_gives_the_same_batches(tmp_path, options):
    plain, other = build(tmp_path / "npy", TEXTS, seq_len=17), build(tmp_path / "other", TEXTS, seq_len=17, **options)
    assert real_rows(in_order(other)) == stored(plain)
    assert wdsbuild.Dataset(other)[-1]["input_ids"].tolist() == stored(plain)[-1]


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("shift", [False, True])
def test_arrays_are_int64_writable_and_apart(counted, shift, batch_size):
    batch = next(iter(wdsbuild.Loader(counted, batch_size=batch_size, fields=FIELDS, shift=shift)))
    assert list(batch) == ["input_ids", *FIELDS]
    for array in batch.values():
        assert (array.dtype, array.shape) == (np.int64, (batch_size, 8 - shift))
        assert array.flags.writeable and array.flags.c_contiguous and array.flags.owndata


def test_only_what_is_asked_for_is_made(counted):
    assert list(next(iter(wdsbuild.Loader(counted)))) == ["input_ids"]
    assert list(next(iter(wdsbuild.Loader(counted, shift=True)))) == ["input_ids", "labels"]


@pytest.mark.parametrize("options", [{}, {"pack": "pad"}, {"pack": "none"}], ids=str)
@pytest.mark.parametrize("rank", [0, 1])
def test_fillers_are_padding_that_is_never_trained(tmp_path, options, rank):
    folder = build(tmp_path / "out", ["fifteen letters"] * 3, **options)
    [batch] = in_order(folder, fields=FIELDS, rank=rank, world_size=2)
    assert batch["sample_mask"].tolist() == [not rank] * 3 + [False] * 2
    for name, value in zip(["input_ids", *FIELDS], [EOS, -100, 0, 0, 0]):
        assert set(batch[name][~batch["sample_mask"]].flat) == {value}


@pytest.mark.parametrize("boundaries", [False, True])
def test_unpacked_samples_are_padded_to_the_longest_in_the_batch(tmp_path, boundaries):
    folder = build(tmp_path / "out", TEXTS, pack="none", seq_len=64, boundaries=boundaries)
    seen = []
    for batch in wdsbuild.Loader(folder, batch_size=7, fields=FIELDS):
        lengths = batch["attention_mask"].sum(axis=1)
        assert batch["input_ids"].shape == (7, lengths.max())
        for row, length in enumerate(lengths):
            ids, padding = batch["input_ids"][row, :length].tolist(), lengths.max() - length
            assert batch["labels"][row].tolist() == [-100 if boundaries else ids[0], *ids[1:]] + [-100] * padding
            assert batch["position_ids"][row].tolist() == [*range(length)] + [0] * padding
            seen.append(ids)
    assert sorted(seen) == sorted([*text.encode(), EOS] for text in TEXTS)


def test_text_shards_give_strings(tmp_path):
    texts = [f"{text} é語" for text in TEXTS[:12]]
    whole = build(tmp_path / "whole", texts, tokenizer="none")
    assert [text for batch in in_order(whole) for text in batch["text"]] == [*texts, "", "", ""]
    assert wdsbuild.Dataset(whole)[2] == {"text": texts[2]}
    cut = build(tmp_path / "cut", texts, tokenizer="none", concat_text=10, eos="|")
    joined = "".join(text for batch in in_order(cut) for text in batch["text"])
    assert joined == "|".join([*texts, ""])[: 10 * len(wdsbuild.Dataset(cut))]
    for options in ({"fields": "labels"}, {"shift": True}, {"tokenizer": "bytes"}):
        with pytest.raises(UsageError, match="no token"):
            wdsbuild.Loader(whole, **options)


def test_a_raw_split_gives_records(tmp_path):
    records = [{"text": text, "answer": [number]} for number, text in enumerate(TEXTS[:9])]
    file = tmp_path / "test.jsonl"
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    folder = build(tmp_path / "out", TEXTS, split={"test": file}, raw="test")
    assert [record for batch in in_order(folder, split="test") for record in batch["record"]] == [*records, {}]
    assert list(wdsbuild.Dataset(folder, "test")) == [{"record": record} for record in records]


@pytest.mark.parametrize("options", [{}, {"pack": "best-fit"}, {"pack": "pad", "pad_side": "left"}], ids=str)
def test_a_dataset_has_the_fields_of_the_loader_and_nothing_else(tmp_path, options):
    folder = build(tmp_path / "out", TEXTS, **options)
    batches = in_order(folder, fields=FIELDS)
    samples = list(wdsbuild.Dataset(folder, fields=FIELDS))
    for name in ["input_ids", *FIELDS]:
        assert [sample[name].tolist() for sample in samples] == real_rows(batches, name)
    sample = wdsbuild.Dataset(folder, fields=["labels", "position_ids"])[-1]
    assert {name: array.dtype for name, array in sample.items()} == dict.fromkeys(
        ["input_ids", "labels", "position_ids"], np.int64
    )


@pytest.mark.parametrize(
    "options",
    [
        {"completion": "!", "train_on": "all"},
        {"completion": "!", "train_on": "all", "pack": "pad", "pad_side": "left"},
        {"completion": "!", "train_on": "all", "pack": "none"},
        {"pack": "no-wrap", "boundaries": True},
    ],
    ids=str,
)
def test_the_first_token_of_an_example_is_never_a_target(tmp_path, options):
    records = [{"text": text} for text in TEXTS]
    folder = build(tmp_path / "out", records, template="Q{text}", seq_len=80, **options)
    for sample in wdsbuild.Dataset(folder, fields=["labels", "attention_mask"]):
        trained = (sample["input_ids"] != ord("Q")) & (sample["attention_mask"] == 1)
        assert sample["labels"].tolist() == np.where(trained, sample["input_ids"], -100).tolist()
    for shift in (False, True):
        labels = {label for row in rows_of(in_order(folder, fields="labels", shift=shift), "labels") for label in row}
        assert EOS in labels and ord("Q") not in labels


def test_a_template_without_masks_trains_every_token_as_in_arrow(tmp_path):
    folder = build(tmp_path / "out", [{"text": text} for text in TEXTS], template="Q{text}", seq_len=80)
    assert real_rows(in_order(folder, fields="labels"), "labels") == stored(folder, "input_ids")
