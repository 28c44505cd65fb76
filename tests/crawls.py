"""Writes web pages, and the WARC and WET files of a crawl."""

import gzip
import uuid
from html import escape

DATE = "2024-05-01T12:00:00Z"


def page(text, title="A page", head='<meta charset="utf-8">'):
    """HTML whose main text is `text`, among the usual clutter. Blank lines part paragraphs."""
    paragraphs = "\n".join(f"<p>{escape(part).replace(chr(10), '<br>')}</p>" for part in text.split("\n\n"))
    links = "".join(f'<li><a href="/{name}">{name}</a></li>' for name in ("Home", "News", "About", "Contact"))
    return f"""<!DOCTYPE html>
<html><head>{head}<title>{escape(title)}</title>
<style>body {{ margin: 0 }}</style><script>window.visits = 1 < 2;</script></head>
<body><header><nav><ul class="menu">{links}</ul></nav></header>
<main><article>
{paragraphs}
</article></main>
<footer class="footer"><a href="/legal">Imprint</a></footer></body></html>
"""


def record_id(url, kind="response"):
    return f"<urn:uuid:{uuid.uuid5(uuid.NAMESPACE_URL, f'{kind} {url}')}>"


def record(kind, block, url=None, content_type="application/warc-fields", warc_headers=None):
    """One WARC record. A header whose value is None is left out."""
    headers = {
        "WARC-Type": kind,
        "WARC-Date": DATE,
        "WARC-Record-ID": record_id(url, kind),
        "WARC-Target-URI": url,
        "Content-Type": content_type,
        "Content-Length": len(block),
    }
    return b"WARC/1.0\r\n" + _lines(headers | (warc_headers or {})) + block + b"\r\n\r\n"


def response(url, body, status=200, headers=None, warc_headers=None):
    """The record of an HTTP response. `body` is a text, or the bytes that were sent."""
    body = body.encode() if isinstance(body, str) else body
    block = b"HTTP/1.1 %d Status\r\n" % status + _lines({"Content-Type": "text/html"} | (headers or {})) + body
    return record("response", block, url, "application/http; msgtype=response", warc_headers)


def warc(pages, compress=True, bookkeeping=False):
    """A WARC file, gzipped by record. A page is its HTML, a pair of URL and HTML, or the bytes of a whole record.

    With `bookkeeping`, it also has Common Crawl's warcinfo, request and metadata records.
    """
    records = [record("warcinfo", b"software: tests\r\n")] if bookkeeping else []
    for url, content in _with_urls(pages):
        own = [content if isinstance(content, bytes) else response(url, content)]
        if bookkeeping:
            request = record("request", b"GET / HTTP/1.1\r\n\r\n", url, "application/http; msgtype=request")
            own = [request, *own, record("metadata", b"fetchTimeMs: 5\r\n", url)]
        records += own
    return _joined(records, compress)


def wet(texts, compress=True):
    """A WET file, gzipped by record. Each of `texts` is a text, or a pair of URL and text."""
    records = [record("conversion", text.encode(), url, "text/plain") for url, text in _with_urls(texts)]
    return _joined([record("warcinfo", b"software: tests\r\n"), *records], compress)


def _with_urls(items):
    for number, item in enumerate(items):
        yield item if isinstance(item, tuple) else (f"https://site{number}.example/page", item)


def _lines(headers):
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None).encode() + b"\r\n"


def _joined(records, compress):
    return b"".join(gzip.compress(one, 1, mtime=0) if compress else one for one in records)
