"""Text files that are stray, or that hold many documents, are refused until the user says what they are."""

import shlex
import textwrap

import pytest

import wdsbuild
from tests.corpora import build
from tests.inputs.files import A, B, jsonl, tar, zipped
from wdsbuild.errors import InputError
from wdsbuild.read.documents import MAX_WARNINGS, Tally
from wdsbuild.read.formats import plaintext
from wdsbuild.reader import Reader

TALES = [f"Tale {n} is short. It ends here." for n in range(150)]
PARAGRAPH = "The river ran on past the mill and under the old stone bridge " * 8
WRAPPED_BOOK = "\n\n".join([textwrap.fill(PARAGRAPH)] * 150)
UNWRAPPED_BOOK = "\n\n".join(f"Chapter {n}\n\n" + "\n\n".join([PARAGRAPH] * 30) for n in range(1, 9))


def refusal(inputs, out, **options):
    """What a build, a store, a Reader and a stream all say, though they are told to go on past bad files."""
    options["on_error"] = "skip"
    messages = set()
    for read in (
        lambda: build(inputs, out / "dataset", **options),
        lambda: wdsbuild.tokenize(inputs, out / "store", tokenizer="bytes", workers=1, **options),
        lambda: list(Reader(inputs, **options)),
        lambda: list(wdsbuild.stream(inputs, "bytes", **options)),
    ):
        with pytest.raises(InputError) as caught:
            read()
        messages.add(str(caught.value))
    (message,) = messages
    assert "--separator none" in message
    return message


@pytest.fixture
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.mark.parametrize("data", ["part-{}.jsonl", "web/part-{}.jsonl"])
def test_stray_text_in_a_folder(folder, out, data):
    for number in range(5):
        folder.put(data.format(number), jsonl([A]))
    folder.put("notes.txt", B)
    for inputs in (folder.path, f"{folder.path}/*", sorted(folder.path.iterdir())):
        message = refusal(inputs, out)
        assert "notes.txt" in message
        assert list(Reader(shlex.split(message.rpartition(": ")[2]))) == [A] * 5
        assert list(Reader(inputs, separator="none")) == [B, *[A] * 5]


def test_text_that_is_named_or_is_the_bulk_is_read(folder, monkeypatch):
    records = folder.put("web/a.jsonl", jsonl([A]))
    books = [folder.put(f"books/{number}.txt", B) for number in range(11)]
    assert list(Reader([records, books[0]])) == [A, B]
    assert list(Reader(folder.path)) == [*[B] * 11, A]
    folder.put("web/b.txt", B)
    monkeypatch.chdir(folder.path / "web")
    assert list(Reader(["a.jsonl", "b.txt"])) == [A, B]


def test_files_that_travel_with_data_are_passed_over(folder):
    others = ["README_zh.md", "LICENSE-MIT", "urls.txt", "web_SHA256SUMS.txt", "a.txt.sha256"]
    articles = ["license-plate.txt", "readme-first-novel.txt", "about-checksums.txt"]
    members = dict.fromkeys(others, B.encode()) | dict.fromkeys(articles, A.encode())
    for name, data in members.items():
        folder.put(f"in/{name}", data)
    assert list(Reader(folder.path / "in")) == folder.read("a.tar", tar(members)) == [A] * 3


@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar), ("a.zip", zipped)])
@pytest.mark.parametrize("stray", ["notes.txt", "load.py"])
def test_stray_text_in_an_archive(folder, out, name, pack, stray):
    large = "word " * 300_000  # It fills a chunk, so that a limit stops the reading there.
    path = folder.put(name, pack({stray: B.encode(), "a.jsonl": jsonl([large])}))
    assert stray in refusal(path, out, limit=1)
    assert stray in refusal(folder.put("outer.tar", tar({name: path.read_bytes()})), out)
    assert list(Reader(path, separator="none")) == [B, large]
    bulk = {"a.jsonl": jsonl([A])} | {f"{number}.txt": B.encode() for number in range(11)}
    assert folder.read(name, pack(bulk)) == [A, *[B] * 11]


@pytest.mark.parametrize("between", ["\n\n", "\n", "\n<|endoftext|>\n", "</s>"])
def test_a_text_file_of_many_documents(folder, out, between):
    path = folder.put("tales.txt", between.join(TALES))
    for options in ({}, {"separator": "<end>"}):
        suggested = shlex.split(refusal(path, out, **options).rpartition("--separator")[2])[0]
        assert list(Reader(path, separator=suggested)) == TALES
    assert list(Reader(path, separator="none")) == [between.join(TALES)]


@pytest.mark.parametrize(
    ("name", "between"), [("b.txt", "<|endoftext|>"), ("en_part_1.txt", "\n"), ("corpus.txt", "\n")]
)
def test_many_documents_in_one_file_of_several(folder, out, name, between):
    members = {"a.txt": A.encode(), name: between.join(TALES).encode()}
    for member, data in members.items():
        folder.put(f"in/{member}", data)
    assert name in refusal(folder.path / "in", out)
    assert name in refusal(folder.put("a.tar", tar(members)), out)


def test_a_build_goes_on_in_the_same_folder_after_a_late_refusal(folder, out):
    folder.put("a.txt", A)
    folder.put("corpus.txt", "\n".join(TALES))
    with pytest.raises(InputError, match="--separator line"):
        build(folder.path, out, workers=2)
    assert build(folder.path, out, separator="line")["ledger"]["documents"]["kept"] == len(TALES) + 2


def test_a_file_past_the_limit_is_not_skipped(folder, out, monkeypatch):
    monkeypatch.setattr(plaintext, "MAX_RECORD_BYTES", 9 << 20)
    folder.put("a.txt", A)
    folder.put("b.txt", "\n".join(TALES * 3000))
    for options in ({}, {"separator": "blank"}):
        assert refusal(folder.path, out, **options).endswith("--separator line")


def test_a_separator_that_the_only_file_lacks(folder, out):
    path = folder.put("a.txt", "one\n---\ntwo")
    assert "spelling" in refusal(path, out, separator="===")
    folder.put("b.txt", "three")
    assert list(Reader(folder.path, separator="---")) == ["one", "two", "three"]


def test_books_and_articles_are_documents(folder):
    for book in (WRAPPED_BOOK, UNWRAPPED_BOOK):
        assert folder.read("book.txt", book) == [book]
    for name in ("habeas-corpus.txt", "train-station.txt", "other.txt"):
        folder.put(name, "\n\n".join(TALES))
    folder.put("tokens.txt", "GPT-2 ends a text with <|endoftext|>, and `<|endoftext|>` has the id 50256.")
    assert len(list(Reader(folder.path))) == 5


def test_a_benchmark_of_many_items_is_cut(folder):
    items = [f"Which of the {n} lamps by the gate was lit?" for n in range(150)]
    with pytest.warns(UserWarning, match="--separator line"):
        reader = Reader(iter([f"He asked: {items[7]} None.", A]), decontaminate=folder.put("b.txt", "\n".join(items)))
    assert list(reader) == [A]


def test_a_tally_keeps_one_warning_of_each_topic():
    tally = Tally()
    for number in range(50):
        tally.add(Tally(warnings=[f"Same: {number}", f"Topic {number}: a"]))
    assert tally.warnings[:3] == ["Same: 0", "Topic 0: a", "Topic 1: a"]
    assert len(tally.warnings) == MAX_WARNINGS
