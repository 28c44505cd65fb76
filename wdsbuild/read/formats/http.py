"""An HTTP response as a crawler recorded it: its status, its content type, and the encodings of its body."""

import io
import re
import zlib
from dataclasses import dataclass
from typing import Any, Self

from wdsbuild.errors import BadData, require
from wdsbuild.read.documents import Skip
from wdsbuild.read.formats.html import MAX_PAGE_BYTES, UNDECODABLE, require_size
from wdsbuild.read.unwrap.streams import COMPRESSIONS, ByteReader, decompressed, match_magic

MAX_HEADER_BYTES = 256 << 10

HTTP_STATUS = "http_status"
CONTENT_TYPE = "content_type"

_PURPOSE = "Reading a crawl"
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_VAGUE_TYPES = (None, "text/plain", "application/octet-stream", "application/xml", "text/xml", "unknown/unknown", "*/*")
"""Servers send these when they do not know. The body then says whether it is HTML."""
_MEDIA_TYPE = re.compile(r"[\w.+*-]+/[\w.+*-]+", re.ASCII)
_CHARSET = re.compile(r"charset\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE | re.ASCII)
_HTML_START = re.compile(r"\s*+(?:<\?xml[^>]*+>\s*+|<!--.*?-->\s*+)*+<(!doctype html|html|head|body)\b", re.I | re.S)
_OTHER_START = re.compile(r'\s*+(%PDF-|\[?\s*+\{\s*+"|(<\?xml[^>]*+>\s*+)*+<(rss|feed|urlset|svg)\b)')
_STARTS_WITH_TAG = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")
_CHUNK_SIZE = re.compile(rb"[0-9a-fA-F]+[ \t]*(;[^\r\n]*)?\r?\n")
_INTERIM = re.compile(rb"(?:HTTP/[\d.]+ 1\d\d[^\n]*\n(?:[^\r\n][^\n]*\n)*+\r?\n)*+")
_HEADER_END = re.compile(rb"\n\r?\n")
_DETAIL = re.compile(r"[\w.+*/-]{1,80}", re.ASCII)


def as_detail(value: str | None) -> str | None:
    """A header's value as the detail of a drop, if it is a plain name. No output holds a dropped record's text."""
    return value if value and _DETAIL.fullmatch(value) else None


def parse_headers(data: bytes) -> Any:
    """fastwarc's HeaderMap of a first line and the headers after it, with either kind of line end."""
    headers = require("fastwarc.warc", _PURPOSE, "web").HeaderMap()
    try:
        headers.parse(io.BytesIO(b"\r\n".join(data.splitlines()) + b"\r\n"))
    except OSError:
        raise Skip(UNDECODABLE, "header over 32 KiB") from None
    return headers


def content_type(header: str | None) -> tuple[str | None, str | None]:
    """The media type and the charset.

    >>> content_type('Text/HTML; Charset="latin1"'), content_type("")
    (('text/html', 'latin1'), (None, None))
    """
    media_type = _MEDIA_TYPE.search(header or "")
    charset = _CHARSET.search(header or "")
    return media_type[0].lower() if media_type else None, charset[1] if charset else None


@dataclass(frozen=True)
class Response:
    """A body, and what its headers say of it. Methods raise Skip if it is no page."""

    media_type: str | None
    charset: str | None
    body: bytes
    is_chunked: bool = False
    content_encoding: str = ""

    @classmethod
    def parse(cls, message: bytes) -> Self:
        interim = _INTERIM.match(message)  # Such as "103 Early Hints".
        start = interim.end() if interim else 0
        end = _HEADER_END.search(message, start, start + MAX_HEADER_BYTES)
        if not end or not (headers := parse_headers(message[start : end.end()])).status_code:
            raise Skip(UNDECODABLE, "no HTTP header")
        if headers.status_code not in (200, 203):  # The second is a proxy's 200.
            raise Skip(HTTP_STATUS, str(headers.status_code))
        return cls(
            *content_type("; ".join(reversed(headers.get_multiple("Content-Type")))),
            body=message[end.end() :],
            is_chunked="chunked" in headers.get("Transfer-Encoding", "").lower(),
            content_encoding=headers.get("Content-Encoding", "").lower(),
        )

    def require_html_type(self) -> None:
        if self.media_type not in _HTML_TYPES + _VAGUE_TYPES:
            raise Skip(CONTENT_TYPE, as_detail(self.media_type))

    def page(self) -> bytes:
        """The bytes of its HTML."""
        body = self._decoded_body()
        if self.media_type not in _HTML_TYPES:
            if not _HTML_START.match(body[:4096].decode("utf-8-sig", "replace")):
                raise Skip(CONTENT_TYPE, as_detail(self.media_type))
        elif _OTHER_START.match(body[:512].decode("utf-8-sig", "replace")):
            raise Skip(CONTENT_TYPE, "not the HTML that it claims to be")
        return body

    def _decoded_body(self) -> bytes:
        """Some crawlers decode a body and keep its headers, so an encoding is undone only if the body shows it."""
        body = self.body
        if self.is_chunked and _CHUNK_SIZE.match(body):
            try:
                body = require("fastwarc.stream_io", _PURPOSE, "web").ChunkedReader(io.BytesIO(body)).read()
            except OSError:
                raise Skip(UNDECODABLE, "broken chunks") from None
        try:
            body = _inflated(body, self.content_encoding)
        except (BadData, OSError, zlib.error):
            raise Skip(UNDECODABLE, "broken content encoding") from None
        require_size(len(body))
        return body


def _inflated(body: bytes, encoding: str) -> bytes:
    """The body without its content encoding, up to one byte more than a page may have."""
    most = MAX_PAGE_BYTES + 1
    if match_magic(body, COMPRESSIONS):
        stream, _ = decompressed(ByteReader([body]), 0)
        return stream.read(most)
    if not body or _STARTS_WITH_TAG.match(body):
        return body
    if encoding == "br":
        inflated: bytes = require("fastwarc.stream_io", _PURPOSE, "web").BrotliReader(io.BytesIO(body)).read(most)
        return inflated
    if encoding == "deflate":
        has_header = body[0] & 0x0F == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0
        inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        body = inflater.decompress(body, most)
        if not inflater.eof and len(body) < most:
            raise zlib.error("cut short")
    return body
