"""WARC and WET: cutting a crawl between records, and the document that each record gives.

The cutting is our own, because fastwarc ends in silence where a file is cut short.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from wdsbuild.errors import BadData
from wdsbuild.read.chunks import CHUNK_BYTES, RECORD_OVERHEAD, Fragment, reached
from wdsbuild.read.documents import Skip
from wdsbuild.read.formats import html, http
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.formats.records import NoDocument
from wdsbuild.read.unwrap.streams import FETCH_AGAIN, ByteReader, cut_short

NOT_A_RESPONSE = "not_a_response"
REVISIT = "revisit"
TRUNCATED = "truncated"

_USUAL_HEADER_BYTES = 2048
_VERSION = re.compile(rb"WARC/\d\.\d+\r?\n")
_HEADER_END = re.compile(rb"\n\r?\n")
_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d{1,18})[ \t]*\r?\n", re.IGNORECASE)
_CONVERSION = re.compile(rb"\nwarc-type:[ \t]*conversion", re.IGNORECASE)
_RECORD_END = re.compile(rb"\r\n\r\n|\n\n")


class _Record(NamedTuple):
    """A WARC record, still undecoded."""

    header: bytes
    block: bytes
    """Only its start, if it is longer than a page may be."""
    length: int
    """Of the whole block."""


@dataclass(slots=True)
class WarcRecords(Fragment):
    """Consecutive records of a crawl."""

    held: list[_Record]
    first: int
    """The number of the first in its file, from 1."""
    extractor: str

    known_fields = ("text", "url", "host", "date", "id")

    def place(self, index: int) -> str:
        return f"{self.name}, record {self.first + index}"

    def record_count(self) -> int:
        return len(self.held)

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        for index, record in enumerate(self.held):
            fields: dict[str, object] = {}
            try:
                headers = http.parse_headers(record.header)
                fields = _fields(headers)
                yield index, {"text": _text(headers, record, self.extractor), **fields}
            except Skip as skip:
                yield index, NoDocument(fields, skip.reason, skip.detail)


def _fields(headers: Any) -> dict[str, object]:
    url = headers.get("WARC-Target-URI")
    if url and url.startswith("<"):  # As wget writes it.
        url = url[1:].removesuffix(">")
    return {"url": url, "host": _host(url), "date": headers.get("WARC-Date"), "id": headers.get("WARC-Record-ID")}


def _host(url: str | None) -> str | None:
    try:
        return urlsplit(url or "").hostname
    except ValueError:
        return None


def _text(headers: Any, record: _Record, extractor: str) -> str:
    """The text of a record's page. Raises Skip if it has none."""
    kind = headers.get("WARC-Type", "").lower()
    if kind == "revisit":
        raise Skip(REVISIT)
    if kind not in ("response", "resource", "conversion"):
        raise Skip(NOT_A_RESPONSE, http.as_detail(kind))

    media_type, charset = http.content_type(headers.get("Content-Type"))
    is_http = kind == "response" and (media_type == "application/http" or record.block.startswith(b"HTTP/"))
    response = http.Response.parse(record.block) if is_http else http.Response(media_type, charset, record.block)
    is_extracted = kind == "conversion" and media_type in ("text/plain", None)
    if not is_extracted:
        response.require_html_type()
    html.require_size(record.length)
    if "WARC-Truncated" in headers or "WARC-Segment-Number" in headers:
        raise Skip(TRUNCATED, http.as_detail(headers.get("WARC-Truncated", "segment")))
    if is_extracted:
        return html.require_text(html.decode(record.block, charset or "utf-8"))
    return html.main_text(response.page(), response.charset, extractor)


def _cut(file: OpenFile) -> Iterator[WarcRecords]:
    held: list[_Record] = []
    size = 0
    first = 1
    try:
        while record := _next_record(file.stream):
            held.append(record)
            ratio = 1 if _CONVERSION.search(record.header) else html.MARKUP_RATIO
            size += (len(record.header) + len(record.block)) // ratio + RECORD_OVERHEAD
            if size >= CHUNK_BYTES:
                yield WarcRecords(file.name, size, held, first, file.reading.extract)
                first += len(held)
                held = []
                size = 0
    except BadData as fault:
        if held:
            yield WarcRecords(file.name, size, held, first, file.reading.extract)
        raise reached(fault, f"record {first + len(held)}") from None
    if held:
        yield WarcRecords(file.name, size, held, first, file.reading.extract)
    elif first == 1:
        raise cut_short()


def _next_record(stream: ByteReader) -> _Record | None:
    """None at the end of the file."""
    while stream.peek(1) in (b"\r", b"\n"):
        stream.unread(stream.some(_USUAL_HEADER_BYTES).lstrip(b"\r\n"))
    header = _header(stream)
    if not header:
        return None
    stated = _LENGTH.search(header)
    if not stated:
        raise _damaged("a record has no Content-Length")
    length = int(stated[1])
    kept = length if length <= html.MAX_PAGE_BYTES else http.MAX_HEADER_BYTES
    block = b"".join(stream.exactly(kept))
    for _ in stream.exactly(length - kept):
        pass
    following = stream.peek(4)
    end = _RECORD_END.match(following)
    if not end:
        if len(following) < 4:
            raise stream.fault or cut_short()
        raise _damaged("a record does not end where its Content-Length says")
    stream.read(end.end())
    return _Record(header, block, length)


def _header(stream: ByteReader) -> bytes:
    """A record's header, with the blank line after it. Empty at the end of the file."""
    for most in (_USUAL_HEADER_BYTES, http.MAX_HEADER_BYTES):
        head = stream.peek(most)
        if not _VERSION.match(head) and (b"\n" in head or not b"WARC/".startswith(head[:5])):
            raise _damaged("a record does not start with WARC/ and a version")
        if end := _HEADER_END.search(head):
            return stream.read(end.end())
    if len(head) == most:
        raise _damaged(f"a record's header is longer than {most >> 10} KiB")
    if head or stream.fault:
        raise stream.fault or cut_short()
    return b""


def _damaged(what: str) -> BadData:
    return BadData(f"the file is damaged, or is no WARC: {what}. {FETCH_AGAIN}")


WARC = Format(name="WARC", suffixes=("warc", "wet"), magic=re.compile(_VERSION.pattern + rb"[\w-]+:"), cut=_cut)
