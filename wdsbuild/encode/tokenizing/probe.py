"""Checks that gigatoken gives the ids of `tokenizers`. It loads some tokenizers that it then encodes differently."""

from collections.abc import Iterable, Sequence

import numpy as np

from wdsbuild.encode.tokenizing.components import Component
from wdsbuild.encode.tokenizing.engines import Engine, Gigatoken, Ids, are_agreed
from wdsbuild.encode.tokenizing.vocabulary import Vocabulary
from wdsbuild.errors import first_line

_MOST_CHARACTERS = 200_000
_MOST_CHARACTERS_A_DOCUMENT = 20_000
_MOST_ADDED_TOKENS = 500

_TEXTS = (
    "",
    " ",
    "word",
    " Hello, World! I'm sure they'LL say it's DON'T, we've o'clock. camelCaseHTTPServer snake_case",
    "1 22 333 4444 55555 1234567890123 3.14159 1,000,000 -7e10 x86_64 ٣٤٥٦ ²³ ½ Ⅻ",
    "  two  spaces   three\t\ttabs \n\n\nlines \r\n\r\n    indented\n \n end  ",
    "\nif (a[i] != b->c) { return /* x */ '\\n'; }\n\n# ==== ---- .... !!!\n/path//to?q=1&r=2 ",
    "caf\xe9 cafe\u0301 A\u030a \u212b \ufb01 \uff21\uff42 \u0130stanbul Stra\xdfe",
    "\u03a3\u039f\u03a3 \u1112\u1161\u11ab",
    "Привет, мир! 你好，世界。こんにちはカタカナ 안녕하세요 مرحبا שלום नमस्ते สวัสดี",
    "\U0001f600 \U0001f469\u200d\U0001f4bb \u2764\ufe0f \u2018a\u2019 \u201cb\u201d \u2014 \u2026 \u2581x \u0120y",
    "a\xa0b\u2003c\u3000d\u200be\ufefff\xadg\x85h\u2028i\ufffd" + "".join(map(chr, range(128))),
    "a" * 300 + " " * 70 + "=" * 150 + "\n" * 9,
)


class GigatokenUnusable(Exception):
    """The argument says why gigatoken cannot be used, as the rest of a sentence about it."""

    detail = ""
    """gigatoken's own words, for a user who has asked for it."""


def checked_gigatoken(vocabulary: Vocabulary, special: bool, documents: Sequence[str]) -> Engine:
    """gigatoken, once it has given the ids of `tokenizers` for the probe and for the start of `documents`."""
    if vocabulary.kind != "BPE":
        raise GigatokenUnusable(f"takes only BPE tokenizers, and this one is {vocabulary.kind}")
    if vocabulary.lacks_ascii_bytes:
        raise GigatokenUnusable("refuses this tokenizer, which has no token for some bytes")
    for normalizer in vocabulary.components("normalizer") + vocabulary.components("piece_normalizer"):
        if not _is_probed(normalizer):
            raise GigatokenUnusable(f"is not known to apply this tokenizer's {normalizer.get('type')} normalizer")
    probe = [text for text in (*_TEXTS, *_added_texts(vocabulary)) if are_agreed([text])]
    texts = probe + [text for text in _beginnings(documents) if are_agreed([text])]
    try:
        engine = Gigatoken(vocabulary, special)
        found = _encode_as_a_build_would(engine, texts)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A Rust panic is no Exception.
        unusable = GigatokenUnusable("refuses this tokenizer")
        unusable.detail = f" ({first_line(error)})"
        raise unusable from None
    for number, expected in enumerate(engine.reference.encode(texts)):
        if not np.array_equal(found[number], expected):
            where = "the built-in probe" if number < len(probe) else "the first documents"
            raise GigatokenUnusable(f"disagrees with tokenizers on {where}, in {texts[number][:40]!r}")
    return engine


def _encode_as_a_build_would(engine: Gigatoken, texts: Sequence[str]) -> list[Ids]:
    joined = engine.encode_joined([text.encode() for text in texts], gap=1) if engine.joins else None
    if joined is None:
        return engine.encode(texts)
    ids, gaps = joined
    return [row[:-1] for row in np.split(ids, gaps + 1)]


def _is_probed(normalizer: Component) -> bool:
    """Whether the probe would show that a normalizer is ignored. Its texts cannot match an arbitrary pattern."""
    if normalizer.get("type") == "Replace":
        return normalizer.get("pattern") == {"String": " "}
    return normalizer.get("type") in ("NFC", "Prepend", "Metaspace")


def _added_texts(vocabulary: Vocabulary) -> Iterable[str]:
    """Added tokens among spaces and letters: the first few, and one for each combination of flags."""
    kinds = {(one.special, one.normalized, one.lstrip, one.rstrip, one.single_word): one for one in vocabulary.added}
    for token in [*vocabulary.added[:_MOST_ADDED_TOKENS], *kinds.values()]:
        yield token.content.join(["", "a", "b  ", "  c\n", "\n", "", " d ", ""])


def _beginnings(documents: Sequence[str]) -> list[str]:
    """The beginnings of the first documents, with "?" for each surrogate."""
    texts = []
    room = _MOST_CHARACTERS
    for document in documents:
        if room <= 0:
            break
        texts.append(document[:_MOST_CHARACTERS_A_DOCUMENT].encode(errors="replace").decode())
        room -= len(texts[-1])
    return texts
