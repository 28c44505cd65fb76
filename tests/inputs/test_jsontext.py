import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inputs.files import DOCS, A, B, C, array, jsonl, numbered
from wdsbuild.read.formats.jsontext import LineFolder
from wdsbuild.read.unwrap.streams import ByteReader

TRICKY = st.text('\\"[]{},\n é', max_size=8)
VALUES = st.recursive(
    TRICKY | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner)
)


def folded(text, step, is_array):
    data = text.encode()
    portions = (data[at : at + step] for at in range(0, len(data), step))
    result = b"".join(LineFolder(is_array).fold(ByteReader(portions)))
    return [json.loads(line) for line in result.split(b"\n") if line.strip()]


@given(st.lists(VALUES, max_size=5), st.sampled_from([None, 1]), st.integers(1, 40))
def test_folding_agrees_with_the_standard_library_wherever_portions_end(values, indent, step):
    assert folded(json.dumps(values, indent=indent), step, True) == values
    objects = [{"value": value} for value in values]
    assert folded("".join(json.dumps(item, indent=indent) for item in objects), step, False) == objects


@pytest.mark.parametrize(
    "data",
    [
        jsonl(DOCS).replace(b"\n", b"\r\n"),
        jsonl(DOCS).replace(b"\n", b"\r"),
        jsonl(DOCS).replace(b"\n", b""),
        jsonl(DOCS).replace(b"\n", b",\n"),
        b"\n \n" + jsonl(DOCS).replace(b"\n", b"\n\t\n").rstrip(),
        jsonl(DOCS[:2]).rstrip() + jsonl(DOCS[2:]),
        jsonl(DOCS[:2]) + b"\xef\xbb\xbf" + jsonl(DOCS[2:]),
        jsonl(DOCS).replace(b'"id": ', b'"score": NaN, "big": 1e999, "id": '),
        jsonl(DOCS).replace(b', "text"', b',\n"text"'),
        b" \n" + array(DOCS, indent="\t").replace(b"\n", b"\r\n") + b"\n\n",
        array(DOCS[:2], indent=0) + array(DOCS[2:], indent=0),
    ],
    ids=range(11),
)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_forms_of_json(folder, name, data):
    assert folder.read(name, data) == DOCS


def test_only_a_line_feed_ends_a_line(folder):
    text = "a\u2028b\u2029c\x85d\x0ce\rf"
    assert folder.read("a.jsonl", jsonl([text])) == [text]


@pytest.mark.parametrize("good", [0, 1, 40_000])
def test_a_bad_line_is_named(folder, good):
    data = jsonl(numbered(good)) + b'{"text": "a",\n' + jsonl([B, C])
    assert f"line {good + 1}: not valid JSON" in folder.error("a.jsonl", data)
    assert folder.read("a.jsonl", data, on_error="skip") == [*numbered(good), B, C]


def test_a_record_may_not_span_lines_among_records_that_do_not(folder):
    assert "line 2" in folder.error("a.jsonl", jsonl([A]) + b'{"text":\n"b"}\n')


def test_a_bad_item_of_an_array_is_named_by_line_and_number(folder):
    data = array(numbered(30_000), indent=1).replace(b'"id": 29998', b'"id": oops')
    assert f"line {2 + 4 * 29_998}, record 29999: not valid JSON" in folder.error("a.json", data)
    assert len(folder.read("a.json", data, on_error="skip")) == 29_999


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[\n"a",\n"b,\n"c"]', "line 3: not valid JSON (a string runs past"),
        ('[\n"a",\n"b"', "cut short"),
        ('[\n"a",\n"b"}', "not closed"),
        ('[\n"a"]\n]', "line 3: not valid JSON (a bracket"),
        ('["a",' + "[" * 5000, "nested"),
        ('"a"\n{"text": "b", "meta": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested"),
        ('"a"\n// note\n', "a comment"),
    ],
    ids=range(7),
)
def test_faults_come_after_the_records_before_them(folder, text, words):
    assert words in folder.error("a.json", text)
    assert folder.read("a.json", text, on_error="skip") == ["a"]


def test_deep_records_within_the_limit(folder):
    deep = "[" * 200 + "NaN" + "]" * 200
    assert folder.read("a.json", f'[{{"text": "a", "meta": {deep}}}]') == ["a"]
