"""Files that are named for splits are given splits in a build, and are refused where splits have no place."""

import ast
import os
import shlex
import threading
import tomllib

import pytest

import wdsbuild
from tests.corpora import build, digests, rows, run, save, texts
from tests.inputs.files import A, B, C, gz, jsonl, tar, zipped
from wdsbuild import storage
from wdsbuild.errors import InputError, UsageError
from wdsbuild.read.corpus import by_split
from wdsbuild.read.files import StoredFile
from wdsbuild.reader import Reader

TRAIN = texts(60, 1)
TEST = texts(20, 2)
ARTICLES = [f"{a}{b}{c}" for a in "bcdfgh" for b in "aeiou" for c in "klmnpr"]


@pytest.fixture
def both(tmp_path):
    save(tmp_path / "in/train.jsonl", TRAIN)
    save(tmp_path / "in/test.jsonl", TEST)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def built(inputs, out, **options):
    manifest = build(inputs, out, tokenizer="none", overwrite=True, **options)
    return {split: rows(out, split, "txt") for split in manifest["splits"]}


def refusal(function, *arguments, **options):
    with pytest.raises((UsageError, InputError)) as caught:
        function(*arguments, **options)
    return str(caught.value)


def split_options(message):
    words = shlex.split(message.rpartition(": ")[2])
    assert set(words[::2]) == {"--split"}
    return words[1::2]


def splits_of(names, separator=None):
    files = [StoredFile(f"/home/dev/{name}", f"/home/dev/{name}") for name in names]
    found = by_split(files, separator)
    return {split: [file.name.removeprefix("/home/dev/") for file in own] for split, own in found.items()}


@pytest.mark.parametrize(
    ("train", "split", "held_out"),
    [
        ("train.jsonl", "validation", "dev.jsonl"),
        ("Training.csv", "test", "EVAL.csv"),
        ("en/c4-train.00000-of-01024.json.gz", "validation", "en/c4-validation.00000-of-00008.json.gz"),
        ("data/train_sft-00000-of-00001.parquet", "test", "data/test_gen-00000-of-00001.parquet"),
        ("data/train-00000-of-00001.parquet", "extra", "data/extra-00000-of-00001.parquet"),
        ("train/unit-test.jsonl", "test", "evaluation/chunk1/0.jsonl"),
        ("split=train/0.parquet", "validation", "split=val/0.parquet"),
        ("wiki.train.txt", "validation", "wiki.valid.txt"),
        ("news-train/test-tube.txt", "test", "news-test/train-station.txt"),
        ("train/test.txt", "test", "test/train.txt"),
        ("trainSet.jsonl", "test", "testdata.jsonl"),
        ("train.jsonl", "heldout", "held_out.jsonl"),
        ("train1.tar", "test", "testing1.tar"),
    ],
)
def test_names_that_show_splits(train, split, held_out):
    assert splits_of([held_out, train]) == {"train": [train], split: [held_out]}


@pytest.mark.parametrize(
    "names",
    [
        ["train/a.jsonl", "train/b.jsonl"],
        ["test-0.jsonl", "test-1.jsonl"],
        ["train.jsonl", "more.jsonl"],
        ["contest.jsonl", "trains.jsonl", "devon.jsonl", "détest.jsonl"],
        ["web.jsonl", "books.jsonl", "unit-test.jsonl"],
        ["the-last-train-home.txt", "test-tube.txt"],
        ["train.txt", "test.txt", "apple.txt", "pear.txt", "plum.txt"],
        ["test-tube.txt", "test.txt", *(f"article-{number}.txt" for number in range(2000))],
        ["test.json", "train.json", *(f"{title}.json" for title in ARTICLES)],
        ["training/intro.md", "testing/intro.md", *(f"{title}.md" for title in ARTICLES)],
        ["dev/corpus/a.jsonl", "other/b.jsonl"],
        ["a/data/train-00000-of-00001.parquet", "b/data/web-00000-of-00001.parquet"],
    ],
)
def test_names_that_show_none(names):
    assert splits_of(names) == {}


@pytest.mark.parametrize(
    ("held_out", "others", "separator"),
    [
        ("test.jsonl.zst", [f"{number:02}.jsonl.zst" for number in range(2000)], None),
        ("wiki_test.jsonl", [f"wiki_{number}.jsonl" for number in range(30)], None),
        ("test.jsonl", [f"{title}.jsonl" for title in ARTICLES], None),
        ("test.txt", [f"shard_{number}.txt" for number in range(30)], "line"),
    ],
)
def test_one_held_out_file_among_many(held_out, others, separator):
    assert splits_of([*others, held_out], separator) == {"test": [held_out], None: others}


def test_a_folder_a_glob_and_a_list_give_the_splits(both, out):
    for inputs in (both, f"{both}/*.jsonl", sorted(both.iterdir()), f"{both}/{{train,test}}.jsonl"):
        assert built(inputs, out) == {"train": TRAIN, "test": TEST}
    assert built(both, out, validation_frac=0, limit="test=3") == {"train": TRAIN, "test": TEST[:3]}


def test_a_bucket_gives_the_splits(bucket, out):
    storage.write(f"{bucket}/in/train/0.jsonl", jsonl(TRAIN))
    storage.write(f"{bucket}/in/dev/0.jsonl", jsonl(TEST))
    assert built(f"{bucket}/in", out) == {"train": TRAIN, "validation": TEST}


def test_the_build_is_that_of_the_call_which_it_prints(both, out, capsys):
    estimate = build(both, out, dry_run=True)
    assert list(estimate["splits"]) == ["train", "test"]
    build(both, out, quiet=False)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "give the splits" in line]
    written = {path: path.stat().st_mtime_ns for path in out.glob("*.tar*")}
    build(None, out, split=split_options(line))
    build(both, out)
    assert written and written == {path: path.stat().st_mtime_ns for path in out.glob("*.tar*")}


def test_train_files_alone_are_routed(both, out):
    (both / "test.jsonl").unlink()
    splits = built(both, out)
    assert list(splits) == ["train", "validation"] and sorted(splits["train"] + splits["validation"]) == sorted(TRAIN)


def test_what_datasets_wrote(both, tmp_path, out):
    import datasets

    parts = {"train": TRAIN, "holdout": TEST}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_dict({"text": own}) for name, own in parts.items()})
    saved.save_to_disk(tmp_path / "saved")
    assert built(tmp_path / "saved", out) == parts
    assert built(f"hf:{both}", out, validation_frac=0) == {"train": TRAIN}
    assert built([f"hf:{both}::train", f"hf:{both}::test"], out) == {"train": TRAIN, "test": TEST}


def test_files_of_no_split_are_refused(tmp_path, out):
    for number in range(6):
        save(tmp_path / f"Jo's data/{number:02}.jsonl", TRAIN[number * 10 : number * 10 + 10])
    save(tmp_path / "Jo's data/val.jsonl", TEST)
    options = split_options(refusal(built, tmp_path / "Jo's data", out))
    assert len(options) == 2 and built(None, out, split=options) == {"train": TRAIN, "validation": TEST}

    save(tmp_path / "Jo's data/train.jsonl", [A])
    message = refusal(built, tmp_path / "Jo's data", out)
    assert "00.jsonl" in message
    assert built(None, out, split=split_options(message)) == {"train": [A], "validation": TEST}


@pytest.mark.parametrize("option", [{"validation_frac": 0.2}, {"validation_tokens": 500}])
def test_validation_options_are_refused(both, out, option):
    inputs = shlex.split(refusal(build, both, out, **option).rpartition(": ")[2])
    assert inputs == [f"{both}/train.jsonl"]
    assert build(inputs, out, **option)["splits"]["validation"]["samples"]


def test_one_given_split_refuses_several(both, tmp_path, out):
    other = save(tmp_path / "other.jsonl", [A])
    for inputs, split in ((None, {"train": both}), (sorted(both.iterdir()), {"validation": other})):
        options = split_options(refusal(built, inputs, out, split=split))
        assert built(None, out, split=options) == {"train": TRAIN, "test": TEST}
    assert built(None, out, split=[f"train={both}/train.jsonl", f"train={both}/test.jsonl"]) == {"train": TRAIN + TEST}


def test_a_folder_of_train_passes_over_the_files_of_another_split(both, out):
    held = (both / "test.jsonl").rename(both / "mine.jsonl")
    assert built(both, out, split={"validation": held}) == {"train": TRAIN, "validation": TEST}


def test_a_mix_refuses_several(both, out):
    flag, entry = shlex.split(refusal(build, None, out, mix=f"{both}=2").rpartition(": ")[2])
    assert flag == "--mix" and build(None, out, mix=entry)["ledger"]["documents"]["read"] == len(TRAIN)
    message = refusal(build, None, out, mix=[{"input": str(both), "weight": 1}])
    table = tomllib.loads(message.rpartition(": ")[2].partition(" in its")[0]) | {"weight": 1}
    assert build(None, out, mix=[table], overwrite=True)["ledger"]["documents"]["read"] == len(TRAIN)


def test_tokenize_refuses_several_and_stores_give_splits(both, tmp_path, out):
    refused = run("tokenize", both, "--out", tmp_path / "stores/train", "--tokenizer", "bytes")
    assert refused.returncode == 2 and refused.stderr.endswith(f"wdsbuild tokenize {both}/train.jsonl\n")
    for split in ("train", "test"):
        wdsbuild.tokenize(both / f"{split}.jsonl", tmp_path / "stores" / split, tokenizer="bytes", workers=1)
    build(tmp_path / "stores", out)
    build(both, tmp_path / "from-text")
    assert digests(out) == digests(tmp_path / "from-text")


@pytest.mark.parametrize(
    ("train", "held_out"),
    [
        ("train-{:05}-of-00005.jsonl", "test-{:05}-of-00005.jsonl"),
        ("train/{}.jsonl", "val/{}.jsonl"),
        ("[{}] Train.jsonl", "[{}] Test.jsonl"),
    ],
)
def test_reader_and_stream_refuse_several(folder, train, held_out):
    for number in range(5):
        folder.put("Jo's data/" + train.format(number), jsonl([A]))
        folder.put("Jo's data/" + held_out.format(number), jsonl([B]))
    assert "wdsbuild.stream(" in refusal(wdsbuild.stream, folder.path, "bytes")
    inputs = ast.literal_eval(refusal(Reader, folder.path).partition("wdsbuild.Reader(")[2][:-1])
    assert list(Reader(inputs)) == [A] * 5


def test_a_benchmark_may_have_any_files(both, tmp_path, out):
    items = [" ".join(f"{word}{number}" for number in range(20)) for word in ("a", "b", "c")]
    save(tmp_path / "bench/train.jsonl", items[:1])
    (tmp_path / "bench/sets.tar").write_bytes(tar({"train.jsonl": jsonl([A]), "test.jsonl": jsonl(items[1:2])}))
    (tmp_path / "bench/test.txt").write_text(items[2])
    assert list(Reader(iter([*items, C]), decontaminate=tmp_path / "bench")) == [C]


@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar), ("a.tgz", lambda m: gz(tar(m))), ("a.zip", zipped)])
@pytest.mark.parametrize("suffix", ["jsonl", "txt"])
def test_an_archive_is_refused_before_any_held_out_text_is_given(folder, name, pack, suffix):
    large = jsonl(["word " * 300_000])  # It fills a chunk, so that a limit stops the reading there.
    path = folder.put(name, pack({f"set/test/0.{suffix}": large, f"set/train/0.{suffix}": jsonl([A])}))
    message = refusal(list, Reader(path, limit=1, on_error="skip"))
    assert split_options(message) == [f"train=set/train/0.{suffix}", f"test=set/test/0.{suffix}"]


def test_an_archive_that_cannot_be_listed_is_refused_too(folder, out):
    data = tar({"test.jsonl": jsonl([B]), "train.jsonl": jsonl([A])})
    assert "Unpack it" in refusal(build, folder.put("outer.tar", tar({"a.tar": data})), out, on_error="skip")
    os.mkfifo(pipe := folder.path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=(data,))
    writer.start()
    assert "Unpack it" in refusal(lambda: list(Reader(pipe)))
    writer.join()


def test_archives_of_one_split_or_of_none_are_read(folder):
    assert folder.read("a.tar", tar({"test/0.jsonl": jsonl([A]), "test/1.jsonl": jsonl([B])})) == [A, B]
    code = {"test/test_a.py": b"1", "test/test_b.py": b"2", "src/a.py": b"3", "src/train.py": b"4", "src/b.py": b"5"}
    code |= {f"src/{title}.py": b"6" for title in ARTICLES[:5]}
    assert len(folder.read("code.tar", tar(code))) == len(folder.read("code.zip", zipped(code))) == 10
