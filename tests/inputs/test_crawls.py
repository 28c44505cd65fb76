"""WARC and WET: what each record gives, and what damage does."""

import gzip
import io
import json
import tracemalloc
import zlib

import brotli
import pyarrow.parquet as pq
import pytest
from fastwarc.warc import ArchiveIterator

import wdsbuild
from tests import corpora
from tests.crawls import DATE, page, record, record_id, response, warc, wet
from tests.inputs.files import gz, tar, zipped, zst
from tests.servers import bucket, http_server, s3_endpoint  # noqa: F401
from wdsbuild.cli import main
from wdsbuild.errors import InputError
from wdsbuild.pipeline import identity
from wdsbuild.read.formats import html
from wdsbuild.read.formats import warc as warc_format
from wdsbuild.read.unwrap.streams import zstd
from wdsbuild.store import work_units

URL = "https://www.Example.org:8080/a?b=1"
TEXT = "The café by the river opens at nine.\n\nIt closes when the last guest has left."
PAGE = page(TEXT).encode()
TEXTS = [f"Page {number} tells of a walk along the river, and of what was seen there." for number in range(60)]
PAGES = [(f"https://site{number}.example/", page(text)) for number, text in enumerate(TEXTS)]


def chunked(body):
    parts = [body[start : start + 100] for start in range(0, len(body), 100)]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])


def br(body):
    return brotli.compress(body, quality=1)


def encoded(name, body, **more):
    return response(URL, body, headers={"Content-Encoding": name, **more})


def typed(content_type, body=PAGE):
    return response(URL, body, headers={"Content-Type": content_type})


def message(block):
    return record("response", block, URL, "application/http; msgtype=response")


CHUNKED = {"Transfer-Encoding": "chunked"}
SOUND = {
    "xhtml": typed("application/xhtml+xml", b'<?xml version="1.0" encoding="utf-8"?>\n' + PAGE),
    "type in capitals": typed('Text/HTML; Charset="UTF-8"'),
    "no type": typed(None),
    "wrong type": typed("text/plain", b"\n<!-- cached -->\n" + PAGE),
    "chunked": response(URL, chunked(PAGE), headers=CHUNKED),
    "gzip": encoded("gzip", gzip.compress(PAGE)),
    "x-gzip": encoded("x-gzip", gzip.compress(PAGE)),
    "deflate": encoded("deflate", zlib.compress(PAGE)),
    "raw deflate": encoded("deflate", zlib.compress(PAGE)[2:-4]),
    "br": encoded("br", br(PAGE)),
    "zstd": encoded("zstd", zst(PAGE)),
    "chunked gzip": encoded("gzip", chunked(gzip.compress(PAGE)), **CHUNKED),
    "decoded, headers kept": encoded("br", PAGE, **CHUNKED),
    "decoded, headers renamed": response(
        URL, PAGE, headers={"X-Crawler-Content-Encoding": "gzip", "X-Crawler-Transfer-Encoding": "chunked"}
    ),
    "unknown encoding": encoded("UTF-8", PAGE),
    "bare line feeds": message(b"HTTP/1.0 200 OK\nContent-Type: text/html\n\n" + PAGE),
    "early hints": message(b"HTTP/2 103\r\nLink: </a.css>\r\n\r\nHTTP/2 200\r\ncontent-type: text/html\r\n\r\n" + PAGE),
    "long, odd header": message(b"HTTP/1.1 200 OK\r\nX: \xff" + b"a" * 20_000 + b"\r\nno colon\r\n\r\n" + PAGE),
    "resource": record("resource", PAGE, URL, "text/html"),
    "declared charset": typed("text/html; charset=latin1", page(TEXT, head="").encode("cp1252")),
}
NO_PAGES = {
    "request": (record("request", b"GET / HTTP/1.1\r\n\r\n", URL), "not_a_response"),
    "revisit": (record("revisit", b"", URL), "revisit"),
    "not found": (response(URL, PAGE, 404), "http_status"),
    "moved": (response(URL, PAGE, 301), "http_status"),
    "partial": (response(URL, PAGE, 206), "http_status"),
    "image": (typed("image/png", b"\x89PNG"), "content_type"),
    "robots.txt": (typed("text/plain", b"User-agent: *"), "content_type"),
    "PDF called HTML": (typed("text/html", b"%PDF-1.4 some objects"), "content_type"),
    "dns": (record("response", b"20240501\nexample.org. 60 IN A 192.0.2.1", "dns:a", "text/dns"), "content_type"),
    "truncated": (response(URL, PAGE, warc_headers={"WARC-Truncated": "length"}), "truncated"),
    "inflating gzip": (encoded("gzip", gzip.compress(b" " * (9 << 20), 1)), "too_large"),
    "inflating deflate": (encoded("deflate", zlib.compress(b" " * (9 << 20), 1)), "too_large"),
    "inflating br": (encoded("br", br(b" " * (9 << 20))), "too_large"),
    "cut gzip": (encoded("gzip", gzip.compress(PAGE)[:-40]), "undecodable"),
    "cut deflate": (encoded("deflate", zlib.compress(PAGE)[:-40]), "undecodable"),
    "cut br": (encoded("br", br(PAGE)[:-40]), "undecodable"),
    "cut chunks": (response(URL, chunked(PAGE)[:-40], headers=CHUNKED), "undecodable"),
    "binary": (typed("text/html", bytes(range(256))), "undecodable"),
    "long header": (response(URL, PAGE, headers={"X": "a" * 50_000}), "undecodable"),
    "long address": (response("a" * 50_000, PAGE), "undecodable"),
    "no HTTP": (message(PAGE), "undecodable"),
    "empty": (response(URL, b""), "no_text"),
    "only a menu": (response(URL, page("")), "no_text"),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_page_however_it_was_sent(folder, name):
    assert folder.read("a.warc.gz", warc([SOUND[name]])) == [TEXT]


@pytest.mark.parametrize("name", NO_PAGES)
def test_what_is_no_page_is_counted(folder, name):
    data, reason = NO_PAGES[name]
    assert folder.read("a.warc.gz", warc([data, page(TEXT)])) == [TEXT]
    assert (folder.reader.tally.read, folder.reader.tally.skipped) == (2, {reason: 1})


def test_records_are_counted_as_fastwarc_counts_them(folder):
    data = warc(PAGES, bookkeeping=True)
    assert folder.read("a.warc.gz", data) == TEXTS
    assert folder.reader.tally.read == sum(1 for _ in ArchiveIterator(io.BytesIO(data)))
    assert folder.reader.tally.skipped == {"not_a_response": 121}


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.warc.gz", warc([(URL, page(TEXT))]), "response"),
        ("a.warc.gz", warc([response(URL, PAGE, warc_headers={"WARC-Target-URI": f"<{URL}>"})]), "response"),
        ("a.warc.wet.gz", wet([(URL, TEXT)]), "conversion"),
    ],
    ids=["warc", "wget", "wet"],
)
def test_fields(folder, name, data, kind):
    (found,) = folder.read(name, data, transform=lambda record: {"text": json.dumps(record)})
    fields = {"text": TEXT, "url": URL, "host": "www.example.org", "date": DATE, "id": record_id(URL, kind)}
    assert json.loads(found) == fields


def test_a_field_that_a_crawl_lacks(folder):
    assert "host" in folder.error("a.warc.gz", warc(PAGES), text_key="body")


def with_dictionary(pack):
    """A .warc.zst as the standard has it: a dictionary in a skippable frame, then a frame for each record."""
    records = [response(url, content) for url, content in PAGES]
    dictionary = zstd.train_dict(records, 2000)
    stored = pack(dictionary.dict_content)
    frames = b"".join(zstd.compress(one, zstd_dict=dictionary) for one in records)
    return b"\x5d\x2a\x4d\x18" + len(stored).to_bytes(4, "little") + stored + frames


PLAIN = warc(PAGES, compress=False)
LAYOUTS = {
    "a.warc": PLAIN,
    "whole.warc.gz": gz(PLAIN),
    "a.warc.zst": zst(PLAIN),
    "dictionary.warc.zst": with_dictionary(bytes),
    "packed-dictionary.warc.zst": with_dictionary(zst),
    "download": warc(PAGES),
    "a.tar": tar({"1.warc.gz": warc(PAGES[:7]), "2.warc": warc(PAGES[7:], compress=False)}),
    "a.zip": zipped({"archive/1.warc.gz": warc(PAGES)}),
    "a.wet": wet(TEXTS, compress=False),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(folder, name):
    assert folder.read(name, LAYOUTS[name]) == TEXTS


@pytest.mark.parametrize("pack", [bytes, gz, zst], ids=["plain", "gzip", "zstd"])
@pytest.mark.parametrize("by_record", [True, False])
def test_a_cut_at_any_byte_is_noticed(folder, pack, by_record):
    records = [response(URL, "<p>One.</p>"), response(URL, "<p>Two.</p>")]
    parts = list(map(pack, records)) if by_record else [pack(b"".join(records))]
    data = b"".join(parts)
    between = len(records[0] if pack is bytes else parts[0])
    for size in set(range(len(data))) - {between}:
        folder.error("a.warc", data[:size])


@pytest.mark.parametrize("error", [-30, -2, -1, 1, 2, 4, 30, 10**12])
def test_a_wrong_content_length(folder, error):
    block = b"HTTP/1.1 200 OK\r\n\r\n" + PAGE.strip()
    wrong = record("response", block, URL, warc_headers={"Content-Length": len(block) + error})
    assert "record 2" in folder.error("a.warc.gz", warc([page(TEXT), wrong, page(TEXT)]))


def test_on_error_skip_goes_on_with_the_next_file(folder):
    folder.put("crawl/1.warc.gz", warc(PAGES[:3])[:-50])
    folder.put("crawl/2.warc.gz", warc(PAGES[3:]))
    with pytest.raises(InputError, match=r"1\.warc\.gz, record 3.*cut short"):
        list(wdsbuild.Reader(folder.path / "crawl"))
    reader = wdsbuild.Reader(folder.path / "crawl", on_error="skip")
    assert list(reader) == TEXTS[:2] + TEXTS[3:]
    assert reader.tally.bad_files == 1


def test_a_failed_download(folder):
    assert "download" in folder.error("a.warc.gz", "<html><body>503 Slow Down</body></html>")


@pytest.mark.parametrize(("content_type", "reason"), [("video/mp4", "content_type"), ("text/html", "too_large")])
def test_a_huge_record_is_not_held(folder, content_type, reason):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n\r\n".encode()
    start = record("response", head, URL, warc_headers={"Content-Length": len(head) + (200 << 20)})[:-4]
    data = gz(start) + gz(bytes(1 << 20)) * 200 + gz(b"\r\n\r\n") + warc([page(TEXT)])
    tracemalloc.start()
    try:
        assert folder.read("a.warc.gz", data) == [TEXT]
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert folder.reader.tally.skipped == {reason: 1}


# Builds.


@pytest.fixture
def small_units(monkeypatch):
    monkeypatch.setattr(work_units, "UNIT_BYTES", 4000)
    monkeypatch.setattr(warc_format, "CHUNK_BYTES", 1000)
    monkeypatch.setattr("wdsbuild.read.cut.CHUNK_BYTES", 1000)


def test_the_same_shards_from_anywhere(folder, small_units, bucket):  # noqa: F811
    one = folder.put("one/a.warc.gz", warc(PAGES, bookkeeping=True))
    for start in range(0, 60, 25):
        folder.put(f"many/{start}.warc", warc(PAGES[start : start + 25], compress=False))
    wdsbuild.storage.write(f"{bucket}/crawl/a.warc.gz", one.read_bytes())
    corpora.build(iter(TEXTS), folder.path / "expected")
    with http_server(one.parent) as server:
        for number, inputs in enumerate([one, folder.path / "many", f"{server.url}/a.warc.gz", f"{bucket}/crawl"]):
            corpora.build(inputs, folder.path / f"out{number}", workers=1 + (number < 2))
            assert corpora.digests(folder.path / f"out{number}") == corpora.digests(folder.path / "expected")
            corpora.assert_balanced(corpora.manifest_of(folder.path / f"out{number}"))


def test_ids_are_kept_and_dropped_records_shown(folder, small_units, capsys):
    crawl = folder.put("a.warc.gz", warc([*PAGES, response(URL, PAGE, 404)], bookkeeping=True))
    wdsbuild.build(crawl, folder.path / "text", tokenizer="none", format="parquet", validation_frac=0, quiet=True)
    rows = pq.read_table(corpora.shard_paths(folder.path / "text")[0]).to_pylist()
    assert {row["text"]: row["id"] for row in rows} == {text: record_id(url) for text, (url, _) in zip(TEXTS, PAGES)}

    out = folder.path / "out"
    corpora.build(crawl, out, validation_frac=0)
    capsys.readouterr()
    assert main(["trace", str(out), "--sample", "0"]) == 0
    assert "urn:uuid:" in capsys.readouterr().out
    assert main(["inspect", str(out), "--dropped", "http_status"]) == 0
    shown = capsys.readouterr().out
    assert "404" in shown and URL in shown and "river" not in shown


@pytest.mark.parametrize("command", [wdsbuild.build, wdsbuild.tokenize])
@pytest.mark.parametrize(
    ("name", "data", "is_used"),
    [
        ("a.warc", PLAIN, True),
        ("a.tar", LAYOUTS["a.tar"], True),
        ("a.html", PAGE * 30, True),
        ("a.wet", LAYOUTS["a.wet"], False),
        ("a.tar", tar({"a.txt": TEXT.encode() * 100}), False),
    ],
    ids=["warc", "tar of warc", "html", "wet", "tar of text"],
)
def test_the_extractors_version_identifies_what_uses_it(folder, monkeypatch, command, name, data, is_used):
    def run():
        packing = {"seq_len": 16, "validation_frac": 0} if command is wdsbuild.build else {}
        command(folder.path / name, folder.path / "out", tokenizer="bytes", workers=1, quiet=True, **packing)

    folder.put(name, data)
    run()
    monkeypatch.setattr(identity, "extractor_identity", lambda name: f"{name} 99.0")
    if is_used:
        with pytest.raises(wdsbuild.Error, match=f"--extract was '{html.extractor_identity('resiliparse')}'.*99"):
            run()
    else:
        run()
