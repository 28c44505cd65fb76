#!/usr/bin/env python3
"""Makes an lm_dataformat corpus of text that is already on this machine.

    tools/make_corpus.py OUT                          Python's documentation topics and library source
    tools/make_corpus.py OUT --megabytes 500 --parts 16 --source /usr/include /usr/share/doc

A file becomes documents of a few thousand characters, cut at blank lines. No document occurs twice.
"""

import argparse
import sys
import sysconfig
from itertools import chain
from pathlib import Path
from pydoc_data.topics import topics

import lm_dataformat

SUFFIXES = {".c", ".h", ".md", ".pod", ".py", ".rst", ".txt"}
LEAST_CHARACTERS = 3000


def files_text(folders):
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.suffix in SUFFIXES and "site-packages" not in path.relative_to(folder).parts and path.is_file():
                yield path.read_text("utf-8", errors="replace")


def cut(text):
    paragraphs, size = [], 0
    for paragraph in text.split("\n\n"):
        paragraphs.append(paragraph)
        size += len(paragraph)
        if size >= LEAST_CHARACTERS:
            yield "\n\n".join(paragraphs)
            paragraphs, size = [], 0
    yield "\n\n".join(paragraphs)


def make_corpus(out, megabytes=20, parts=4, folders=()):
    texts = files_text(folders) if folders else chain(topics.values(), files_text([Path(sysconfig.get_path("stdlib"))]))
    documents, size = {}, 0
    for document in chain.from_iterable(map(cut, texts)):
        if document.strip() and document not in documents:
            documents[document] = None
            size += len(document)
            if size >= megabytes * 1e6:
                break
    archive, ordered = lm_dataformat.Archive(str(out)), list(documents)
    for part in range(parts):
        for document in ordered[len(ordered) * part // parts : len(ordered) * (part + 1) // parts]:
            archive.add_data(document)
        archive.commit()
    (out / "current_chunk_incomplete").unlink()
    print(f"Wrote {len(documents):,} documents, {size / 1e6:.0f} million characters, to {out}.", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--megabytes", type=float, default=20, help="stop at this size")
    parser.add_argument("--parts", type=int, default=4, help="how many files to write")
    parser.add_argument("--source", type=Path, nargs="+", default=[], help="folders of text and source files")
    options = parser.parse_args()
    if options.out.exists() and any(options.out.iterdir()):
        parser.error(f"{options.out} is not empty")
    make_corpus(options.out, options.megabytes, options.parts, options.source)
