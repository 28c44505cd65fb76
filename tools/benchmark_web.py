"""The benchmark's web text and crawl. Both are made of the English sentences in the corpus, so nothing is fetched.

A page has about the size, the tags and the share of scripts of a real one. Some are too short or repeat themselves, so
that the rules drop pages too.
"""

import gzip
import html
import json
import random
import re
import shutil
import uuid

import zstandard
from benchmark_inputs import texts_in

FILES = 16
WEB_TEXT_BYTES = 500_000_000

_SENTENCE = re.compile(r"(?<=[.!?] )[A-Z][a-z]*(?:,? [A-Za-z'-]+){7,40}[.!?](?= )")
_COMMON_WORD = re.compile(r" (?:the|of|and|that|with) ")


def sentences_in(files):
    found = {}
    for file in files:
        for text in texts_in(file):
            found |= dict.fromkeys(filter(_COMMON_WORD.search, _SENTENCE.findall(" ".join(text.split()))))
    return list(found)


def paragraphs(rng, sentences):
    """An article of about 7 kB. Lengths are as uneven as the web's."""
    count = 1 + int(rng.lognormvariate(2.5, 0.8))
    article = [" ".join(rng.choices(sentences, k=rng.randint(2, 7))) for _ in range(count)]
    return article + article[: len(article) // 2] if rng.random() < 0.1 else article


def as_web_text(files, scratch):
    """JSON Lines of prose, of WEB_TEXT_BYTES in all."""
    parts = [scratch / f"web-{number}.jsonl.zst" for number in range(FILES)]
    sentences = [] if parts[-1].exists() else sentences_in(files)
    for number, path in enumerate(parts if sentences else ()):
        rng = random.Random(number)
        with zstandard.open(path, "wb") as file:
            size = 0
            while size < WEB_TEXT_BYTES // FILES:
                line = json.dumps({"text": "\n".join(paragraphs(rng, sentences))}).encode() + b"\n"
                file.write(line)
                size += len(line)
    return parts


def page(rng, sentences):
    words = " ".join(rng.choices(sentences, k=30)).split()

    def phrase(count):
        return html.escape(" ".join(rng.choices(words, k=count)))

    def links(count, kind):
        items = (
            f'<li class="{kind}-item {kind}-item-{rng.getrandbits(20)}" data-id="{rng.getrandbits(64):x}">'
            f'<div class="{kind}-cell col-md-4 col-sm-6"><a href="/{rng.getrandbits(96):x}/" title="{phrase(6)}">'
            f'<span class="icon"><img src="/i/{rng.getrandbits(96):x}.png" width="32" height="32" alt=""></span>'
            f'<span class="label">{phrase(3)}</span></a></div></li>\n'
            for _ in range(count)
        )
        return f'<ul class="{kind}">{"".join(items)}</ul>'

    def nested(content, depth):
        return "".join(f'<div class="row level-{level}">' for level in range(depth)) + content + "</div>" * depth

    def script():
        lines = (f'window.settings["{rng.getrandbits(40):x}"] = {{label: "{phrase(4)}"}};\n' for _ in range(80))
        return f"<script>{''.join(lines)}</script>"

    article = "".join(f"<p>{html.escape(paragraph)}</p>\n" for paragraph in paragraphs(rng, sentences))
    boxes = "".join(nested(links(8, "box"), 4) for _ in range(16))
    content = f"<article><h1>{phrase(7)}</h1>{nested(article, 3)}</article>{boxes}"
    return (
        f'<!DOCTYPE html><html lang="en"><head><meta charset="utf-8"><title>{phrase(7)}</title>'
        f"{''.join(script() for _ in range(12))}</head><body><header><nav>{links(70, 'menu')}</nav></header>"
        f"{nested(content, 8)}<footer>{links(45, 'sitemap')}</footer></body></html>"
    )


def response(rng, body):
    """A WARC record, compressed by itself as Common Crawl's are."""
    http = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: %d\r\n\r\n" % len(body) + body
    headers = {
        "WARC-Type": "response",
        "WARC-Record-ID": f"<urn:uuid:{uuid.UUID(int=rng.getrandbits(128))}>",
        "WARC-Date": "2024-01-01T00:00:00Z",
        "WARC-Target-URI": f"https://site-{rng.randrange(1000)}.example/{rng.getrandbits(32)}",
        "WARC-Identified-Payload-Type": "text/html",
        "Content-Type": "application/http; msgtype=response",
        "Content-Length": len(http),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return gzip.compress(f"WARC/1.0\r\n{head}\r\n".encode() + http + b"\r\n\r\n", 6, mtime=0)


def as_crawl(files, scratch, pages, parts=FILES):
    folder = scratch / f"crawl-{pages}-{parts}"
    paths = [folder / f"{number}.warc.gz" for number in range(parts)]
    if not folder.exists():
        folder.mkdir()
        sentences = sentences_in(files)
        for number, path in enumerate(paths):
            with open(path, "wb") as file:
                for index in range(pages * number // parts, pages * (number + 1) // parts):
                    rng = random.Random(index)
                    file.write(response(rng, page(rng, sentences).encode()))
    return paths


def tenfold(crawl):
    """Ten copies of each file. Each page is extracted, cleaned and tokenized before its copies are dropped."""
    folder = crawl[0].parent.with_suffix(".tenfold")
    copies = {folder / f"{copy}-{path.name}": path for copy in range(10) for path in crawl}
    if not folder.exists():
        folder.mkdir()
        for copy, path in copies.items():
            shutil.copyfile(path, copy)
    return list(copies)
