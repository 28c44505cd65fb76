"""Web pages: from the bytes of one to its main text, and the format of .html files."""

import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata

from wdsbuild.errors import require
from wdsbuild.read.chunks import RECORD_OVERHEAD, Fragment
from wdsbuild.read.documents import Skip
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.formats.html_cost import require_simple
from wdsbuild.read.formats.records import NoDocument
from wdsbuild.read.unwrap.streams import has_byte_order_mark

MAX_PAGE_BYTES = 8 << 20
"""Common Crawl keeps at most 5 MiB of a page."""
MARKUP_RATIO = 4
"""So many bytes of HTML count as one in the size of a fragment. Little of a page is text, and a section of the store
would otherwise hold next to nothing."""

TOO_LARGE = "too_large"
UNDECODABLE = "undecodable"
NO_TEXT = "no_text"

_PURPOSE = "Reading web pages"
_SNIFFED_BYTES = 1024
_LIBRARIES = {"resiliparse": ("resiliparse",), "trafilatura": ("trafilatura", "resiliparse", "lxml", "justext")}
"""Those that decide each extractor's text."""
_WIDER_CHARSETS = {
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "big5": "big5hkscs",
    "iso8859-11": "cp874",
}
"""Browsers read these names as larger character sets than Python does."""
_MOST_DAMAGE = 0.1
"""A charset fits a page if it fails on no more than this share of the characters beyond ASCII."""
_MOST_DAMAGE_IN_UTF8 = 0.5
"""The same for a page that claims to be UTF-8. Such pages often have a few bytes pasted in from another charset."""
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


@cache
def extractor_identity(extractor: str) -> str:
    """An extractor with the installed versions of its libraries, as in "resiliparse 2.1.0"."""
    versions = []
    for library in _LIBRARIES[extractor]:
        with suppress(metadata.PackageNotFoundError):  # Reading a page says what to install.
            versions.append(f"{library} {metadata.version(library)}")
    return ", ".join(versions)


def require_size(size: int) -> None:
    if size > MAX_PAGE_BYTES:
        raise Skip(TOO_LARGE, f"over {MAX_PAGE_BYTES >> 20} MiB")


def is_binary(data: bytes) -> bool:
    """Compressed data has a control byte in every ten. A text may have a stray one."""
    head = data[:_SNIFFED_BYTES]
    return len(_CONTROLS.findall(head)) * 32 > len(head) and not has_byte_order_mark(head)


def decode(data: bytes, declared: str | None) -> str:
    """A page as text, by the first charset that fits: its byte-order mark, UTF-8, `declared`, its <meta>, or a guess.

    UTF-8 outranks what is declared: servers often declare a default, and other charsets are hardly ever valid UTF-8.
    """
    if has_byte_order_mark(data):
        return data.decode(json.detect_encoding(data), "replace")
    charsets = require("resiliparse.parse.encoding", _PURPOSE, "web")
    declared = declared and charsets.map_encoding_to_html5(declared.strip("\"' "), fallback_utf8=False)
    if is_binary(data):
        if declared and declared.startswith("utf-16"):
            return data.decode(declared, "replace")
        raise Skip(UNDECODABLE, "binary data")
    is_iso_2022 = data.isascii() and b"\x1b" in data and b"\x1b$B" in data  # It would pass for UTF-8.
    if not is_iso_2022:
        with suppress(UnicodeError):
            return data.decode()

    for charset, most_damage in _candidates(data, "iso2022_jp_ext" if is_iso_2022 else "utf-8", declared):
        if charset and not charset.startswith("utf-16"):
            text = data.decode(_WIDER_CHARSETS.get(charset, charset), "replace")
            beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
            if text.count("\ufffd") <= most_damage * beyond_ascii:
                return text
    return data.decode("cp1252", "replace")  # As browsers do.


def _candidates(data: bytes, first: str, declared: str | None) -> Iterator[tuple[str | None, float]]:
    """Charsets to try, each with the share of the characters beyond ASCII on which it may fail."""
    detect = require("resiliparse.parse.encoding", _PURPOSE, "web").detect_encoding
    yield first, _MOST_DAMAGE
    yield declared, _MOST_DAMAGE_IN_UTF8 if declared == "utf-8" else _MOST_DAMAGE
    in_page = detect(data, from_html_meta=True)
    yield in_page, _MOST_DAMAGE_IN_UTF8 if in_page == "utf-8" else _MOST_DAMAGE
    yield detect(data), _MOST_DAMAGE


def main_text(page: bytes, charset: str | None, extractor: str) -> str:
    """A page without its navigation, comments and the like. It depends on no other page, and on no clock."""
    html = decode(page, charset)
    require_simple(html.encode() if b"\0" in page[:_SNIFFED_BYTES] else page)  # UTF-16 hides its tags.
    extract = _extractor(extractor)
    try:
        text = extract(html)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Skip(UNDECODABLE, f"{extractor} fails on it") from None
    return require_text(text or "")


@cache
def _extractor(name: str) -> Callable[[str], str | None]:
    if name == "trafilatura":
        with warnings.catch_warnings(action="ignore"):  # Its downloader, which is not used, asks for PySocks.
            extract = require("trafilatura", "--extract trafilatura", "web").extract
        return partial(extract, favor_precision=True, include_comments=False, deduplicate=False)
    extract = require("resiliparse.extract.html2text", _PURPOSE, "web").extract_plain_text
    return partial(extract, main_content=True, alt_texts=False, list_bullets=False, comments=False)


def require_text(text: str) -> str:
    if not text or text.isspace():
        raise Skip(NO_TEXT)
    return text


@dataclass(slots=True)
class HtmlFile(Fragment):
    """One page."""

    data: bytes
    """Its bytes, or one more than a page may have."""
    path: str
    charset: str | None
    extractor: str

    known_fields = ("text", "path")

    def place(self, offset: int) -> str:
        return self.name

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        try:
            require_size(len(self.data))
            yield 0, {"text": main_text(self.data, self.charset, self.extractor), "path": self.path}
        except Skip as skip:
            yield 0, NoDocument({"path": self.path}, skip.reason, skip.detail)


def _cut(file: OpenFile) -> Iterator[HtmlFile]:
    data = file.stream.read(MAX_PAGE_BYTES + 1)
    size = len(data) // MARKUP_RATIO + RECORD_OVERHEAD
    yield HtmlFile(file.name, size, data, file.name, file.reading.encoding, file.reading.extract)


HTML = Format(name="HTML", suffixes=("html", "htm", "xhtml"), cut=_cut, allows_markup=True)
