import json

import msgspec
import pytest

from tests.inputs.files import DOCS, A, B, jsonl, lines, parquet
from wdsbuild.errors import BadData, InputError, UsageError
from wdsbuild.read.documents import MAX_PROBLEMS, Tally
from wdsbuild.read.mappers import field
from wdsbuild.reader import Reader


def test_every_record_is_counted(folder):
    records = [{"text": A}, {"text": ""}, {"text": None}, {"id": 1}, {"text": "ab"}, {"text": 5}, [1], None, B]
    assert folder.read("a.jsonl", lines(records), min_chars=3, on_error="skip") == [A, B]
    tally = folder.reader.tally
    assert tally.read == 9
    assert tally.skipped == {"empty": 1, "null": 2, "missing": 1, "too_short": 1, "bad_record": 2}
    assert "line 6" in tally.problems[0] and "a number" in tally.problems[0] and "line 7" in tally.problems[1]


@pytest.mark.parametrize(
    ("name", "write"), [("a.jsonl", jsonl), ("slow.jsonl", lambda docs: b"\n" + jsonl(docs)), ("a.parquet", parquet)]
)
def test_the_tally_is_exact_at_every_document(folder, name, write):
    reader = Reader(folder.put(name, write([A, "", None, "x", B, ""])), min_chars=2)
    seen = [(doc, reader.tally.read, dict(reader.tally.skipped)) for doc in reader]
    assert seen == [(A, 1, {}), (B, 5, {"empty": 1, "null": 1, "too_short": 1})]
    assert reader.tally.read == 6


def test_a_limit_counts_kept_documents_and_stops_before_a_later_fault(folder):
    assert folder.read("a.jsonl", jsonl(["", A, B]) + b"{oops", limit=2) == [A, B]
    assert list(folder.reader) == [A, B]
    assert folder.reader.tally.read == 3


def test_lone_surrogates_in_the_text_are_replaced_and_counted(folder):
    records = [{"text": "a\ud800b\udc00🎈", "meta": "\ud800"}, {"text": "c"}]
    assert folder.read("a.jsonl", "\n".join(map(json.dumps, records))) == ["a\ufffdb\ufffd🎈", "c"]
    assert folder.reader.tally.surrogates == 2
    assert list(Reader(iter(records))) == ["a\ufffdb\ufffd🎈", "c"]
    for name, text in (("a.txt", "a\ud800b"), ("a.csv", "text\na\ud800b")):
        assert folder.read(name, text.encode("utf-16", "surrogatepass")) == ["a\ufffdb"]
        assert folder.reader.tally.surrogates == 1


@pytest.mark.parametrize(
    ("key", "record"),
    [
        ("body", {"text": B, "body": A}),
        ("text", {"Text": B, "text": A}),
        ("text", {" TEXT ": A}),
        ("page.body", {"page": {"body": A}}),
        ("page.body", {"Page": {"Body": A}}),
        ("page.body", {"page.body": A}),
        ("turns.1.say", {"turns": [{"say": B}, {"say": A}]}),
        ('the "text"', {'the "text"': A}),
    ],
)
def test_finding_the_field(folder, key, record):
    assert field(record, key) == A
    assert folder.read("a.jsonl", lines([record]), text_key=key) == [A]
    assert list(Reader([record], text_key=key)) == [A]


def test_a_field_that_is_absent_or_unclear():
    with pytest.raises(KeyError):
        field({"page": "body"}, "page.body")
    with pytest.raises(BadData, match="'Text', 'TEXT'"):
        field({"Text": A, "TEXT": B}, "text")


def test_nested_fields_are_offered(folder):
    assert "found: id, page.body" in folder.error("a.jsonl", lines([{"id": 1, "page": {"body": A}}]))


def test_only_the_first_problems_are_kept(folder):
    assert folder.read("a.jsonl", jsonl([A]) + b"oops\n" * 150, on_error="skip") == [A]
    tally = folder.reader.tally
    total = msgspec.json.decode(msgspec.json.encode(tally), type=Tally)
    total.add(tally)
    assert (total.read, total.skipped, total.problems) == (302, {"bad_record": 300}, tally.problems)
    assert len(tally.problems) == MAX_PROBLEMS
    assert Tally().skipped == {}


@pytest.mark.parametrize("options", [{"textkey": "a"}, {"limit": 0}, {"limit": "train=3"}, {"encoding": "none"}])
def test_wrong_options(options):
    with pytest.raises(UsageError):
        Reader(iter(DOCS), **options)


def test_skipping_everything_is_an_error(folder):
    with pytest.raises(InputError, match=r"no records in .*a\.jsonl\.gz.*cut short"):
        folder.read("a.jsonl.gz", b"\x1f\x8b", on_error="skip")
