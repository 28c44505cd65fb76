"""Web pages: charsets, extractors, the limits on a page, and .html files."""

import json

import pytest

from tests.crawls import page, response, warc
from tests.inputs.files import gz, jsonl, tar
from wdsbuild import Reader
from wdsbuild.errors import InputError

TEXT = "The café by the river opens at nine, and it closes when the last guest has left. " * 5 + "Then it is quiet."
RUSSIAN = "Кафе у реки открывается в девять часов и закрывается, когда уходит последний гость."
JAPANESE = "川沿いの喫茶店は九時に開き、最後の客が帰ると閉まります。"


@pytest.mark.parametrize(
    ("text", "stored", "header", "meta"),
    [
        (RUSSIAN, "koi8-r", "KOI8-R", None),
        (RUSSIAN, "koi8-r", "koi8-r", "windows-1251"),
        (RUSSIAN, "koi8-r", None, "koi8-r"),
        (RUSSIAN, "koi8-r", "no-such-charset", "koi8-r"),
        (RUSSIAN, "cp1251", "utf-8", "windows-1251"),
        (RUSSIAN, "cp1251", "utf-8", "utf-8"),
        (RUSSIAN, "cp1251", None, None),
        (RUSSIAN, "utf-8", "iso-8859-1", "utf-16"),
        (RUSSIAN, "utf-8-sig", "koi8-r", None),
        (RUSSIAN, "utf-16", "utf-8", None),
        (RUSSIAN, "utf-16-be", "utf-16be", None),
        ("“Quoted” for 5 €", "cp1252", "iso-8859-1", None),
        ("①" + JAPANESE, "cp932", "Shift_JIS", None),
        (JAPANESE, "iso2022_jp", "iso-2022-jp", None),
        ("朱镕基在河边的咖啡馆。", "gbk", None, "gb2312"),
    ],
)
def test_charsets(folder, text, stored, header, meta):
    body = page(text, head=f'<meta charset="{meta}">' if meta else "").encode(stored)
    content_type = f"text/html; charset={header}" if header else "text/html"
    assert folder.read("a.warc.gz", warc([response("a", body, headers={"Content-Type": content_type})])) == [text]


@pytest.mark.parametrize("text", [RUSSIAN, "One café.", "Only ASCII."])
def test_a_stray_byte_does_not_change_the_charset(folder, text):
    assert folder.read("a.html", page(text, title="@").encode().replace(b"@", b"\xa9")) == [text]


@pytest.mark.parametrize("extract", ["resiliparse", "trafilatura"])
def test_a_page_does_not_depend_on_those_before_it(folder, extract):
    assert folder.read("a.warc.gz", warc([page(TEXT)] * 6), extract=extract) == [TEXT] * 6


COSTLY = {
    "tags": "<br>" * 200_001,
    "depth": "<DIV class=a>" * 7000 + "</DIV>" * 7000,
    "text at depth": "<div>" * 2000 + "word " * 200_000,
    "attributes": "<p " + " ".join(f"a{number}=1" for number in range(5000)) + ">",
    "options": "<select>" + "<option>a" * 20_001,
    "unclosed": "".join(f"<p><font color={number}>a</p>" for number in range(1000)),
}
SLOPPY = {
    "unclosed cells": "<table>" + "<tr><td>a<td>b" * 5000,
    "the same unclosed font": "<p><font size=2>a</p>" * 3000,
    "unclosed fonts in cells": "<table>" + "".join(f"<tr><td><font color={number}>a</td>" for number in range(1000)),
    "unclosed divs": "<div>a" * 700,
    "a script": "<script>" + "for(i=0;i<b;i++)if(i<s.length)f();" * 10_000 + "</script>",
    "an inline image": f'<img src="data:image/png;base64,{"A" * 500_000}">',
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_page_is_counted(folder, name):
    assert folder.read("a.warc.gz", warc([COSTLY[name], page(TEXT)])) == [TEXT]
    assert folder.reader.tally.skipped == {"too_complex": 1}


@pytest.mark.parametrize("name", SLOPPY)
def test_a_sloppy_page_is_read(folder, name):
    (text,) = folder.read("a.html", f"<p>{TEXT}</p>{SLOPPY[name]}")
    assert text.startswith(TEXT)


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.HTM", page(TEXT)), ("a.html.gz", gz(page(TEXT).encode())), ("a.tar", tar({"a.html": page(TEXT).encode()}))],
    ids=["htm", "gz", "tar"],
)
def test_a_file_gives_its_main_text_or_all_its_markup(folder, name, data):
    assert folder.read(name, data) == [TEXT]
    assert folder.read(name, data, separator="none") == [page(TEXT)]


def test_a_folder_of_pages(folder):
    names = ["dev/a.htm", "index.html", "removed.html", "test.html"]
    for name in names:
        folder.put(f"site/{name}", page(f"The page {name}."))
    for number in range(9):
        folder.put(f"site/{number}.js", "f()")
    reader = Reader(folder.path / "site", transform=lambda record: {"text": json.dumps(record)})
    expected = [{"text": f"The page {name}.", "path": f"{folder.path}/site/{name}"} for name in names]
    assert list(map(json.loads, reader)) == expected


def test_a_stray_page_is_no_document(folder):
    data = folder.put("data/a.jsonl", jsonl(["One."]))
    stray = folder.put("data/index.html", page(TEXT))
    for inputs in (data.parent, f"{data.parent}/*"):
        reader = Reader(inputs)
        assert list(reader) == ["One."]
        assert reader.tally.passed_over_names == [str(stray)]
    report = folder.put("data/report/a.html", page(TEXT)).parent
    for expanded in ([data, stray], [data, report]):
        with pytest.raises(InputError, match="Web pages lie among other files"):
            Reader(expanded)
    assert list(Reader([data, f"{data.parent}/*.html"])) == ["One.", TEXT]
    members = {"a.jsonl": data.read_bytes(), "index.html": stray.read_bytes()}
    assert "index.html" in folder.error("a.tar", tar(members))


def test_the_templates_of_a_program_are_no_corpus(folder):
    folder.put("app/index.html", page(TEXT))
    for number in range(3):
        folder.put(f"app/{number}.py", "pass")
    with pytest.raises(InputError, match="--include"):
        Reader(folder.path / "app")
