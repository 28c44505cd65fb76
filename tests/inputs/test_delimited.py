import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inputs.files import DOCS, delimited


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "title", ["", "Text export\n\n", "Pages{0}\n{0}\n", "sep={0}\n", "Made{0}today\n\n", "# a, b\n"]
)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_separators_and_titles(folder, separator, title, quoting):
    data = title.format(separator).encode() + delimited(DOCS, separator, quoting=quoting)
    assert folder.read("a.csv", data) == DOCS


@given(
    docs=st.lists(st.text('ab ,;"\n\r\t', min_size=1, max_size=8), min_size=1, max_size=5),
    separator=st.sampled_from(",;"),
)
def test_whatever_the_csv_module_writes(folder, docs, separator):
    assert folder.read("a.csv", delimited(docs, separator)) == docs


@pytest.mark.parametrize(
    ("text", "docs"),
    [
        ("id,text\r1,a\r2,b", ["a", "b"]),
        ("id, TEXT \n1, a\n", ["a"]),
        ('id, "text"\n1, "a, b"\n', ["a, b"]),
        ("id,text\n\n1,a\n,\n,,,\n  \n2,b\n", ["a", "b"]),
        ("id,text\n1,a\nid,text\n2,text\n", ["a", "text"]),
        ("text\nnull\nNA\n007\ntext\n a;b\n", ["null", "NA", "007", "text", " a;b"]),
        ("text,,\na,,\n", ["a"]),
        ('id,text\n1,a 5" disk\n', ['a 5" disk']),
        ("text\n" + "long " * 100_000, ["long " * 100_000]),
    ],
    ids=range(9),
)
def test_forms_of_csv(folder, text, docs):
    assert folder.read("a.csv", text) == docs


@pytest.mark.parametrize(
    "docs",
    [
        ['"Hello," she said', "b"],
        ['"It begins', "goes on", 'and ends"'],
        ['"Never closed', "b"],
        ['"Whole"', "b"],
        ['"Well, yes"', 'a 5" disk'],
        ["plain words"] * 100_000 + ['"Late', 'quotes"'],
    ],
    ids=range(6),
)
def test_tsv_with_bare_quotes(folder, docs):
    assert folder.read("a.tsv", "id\ttext\n" + "".join(f"{n}\t{doc}\n" for n, doc in enumerate(docs))) == docs


@pytest.mark.parametrize("doc", ["two\nlines", "a\ttab", 'a "word"', '"Whole"'])
def test_tsv_with_csv_quotes(folder, doc):
    assert folder.read("a.tsv", delimited(["a", doc, "b"], "\t")) == ["a", doc, "b"]


@pytest.mark.parametrize("row", ["2,b,c", "2", '2,"b" c'])
def test_a_bad_row_is_named_by_its_line(folder, row):
    text = f'Title\nid,text\n1,"a\na"\n{row}\n3,d\n'
    assert "line 5" in folder.error("a.csv", text)
    assert folder.read("a.csv", text, on_error="skip") == ["a\na", "d"]
    assert folder.reader.tally.skipped == {"bad_record": 1}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('id,text\n1,a\n2,"b\n3,c\n', "line 3: a quote is never closed"),
        ("body,type\nhello,text\nbye,text\n", "found: body, type"),
        ("body\nhello\ntext\nbye\n", "found: body"),
        ("Title\n\nurl;body\na;b\nc;d\n", "found: url, body"),
        ("text,text\na,b\n", '2 columns are named "text"'),
        ("id,text\n", "no records"),
    ],
)
def test_what_is_unclear_is_refused(folder, text, words):
    assert words in folder.error("a.csv", text)
