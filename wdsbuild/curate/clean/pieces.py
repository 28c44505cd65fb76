"""Runs a cleaner on texts of any length. It is given a long one in pieces, so that its memory is bounded."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wdsbuild.curate.clean.base import Cleaner, Findings, Pages
from wdsbuild.long_text import LongText, Text

PIECE_CHARACTERS = 1_000_000

_LAST_GAPS = [re.compile(f".*({gap})", re.DOTALL) for gap in (r"\n", r"\s", r"[^\w.%+@:-]")]
"""Where to cut, best first. None of them lies within an address."""


@dataclass
class Results:
    """As `Findings`, with a failure and a text for each page whether or not the cleaner drops or rewrites."""

    attributes: dict[str, list[object]]
    failures: list[str | None]
    texts: list[Text]


def run(
    cleaner: Cleaner, texts: Sequence[Text], languages: Sequence[str | None], urls: Sequence[str | None]
) -> Results:
    """A cleaner that rewrites sees all of a long text, and any other only its first piece."""
    starts = [
        text if isinstance(text, str) and len(text) <= PIECE_CHARACTERS else next(_cut(text))[0] for text in texts
    ]
    found = cleaner(Pages(starts, languages, urls))
    results = Results(
        attributes={name: list(values) for name, values in found.attributes.items()},
        failures=list(found.failures) or [None] * len(texts),
        texts=list(texts if found.texts is None else found.texts),
    )
    if found.texts is None:
        return results
    for index, text in enumerate(texts):
        if len(text) > PIECE_CHARACTERS:
            pieces = _cut(text)
            _, gap = next(pieces)
            utf8 = bytearray(f"{found.texts[index]}{gap}".encode())
            for piece, gap in pieces:
                more = cleaner(Pages([piece], languages[index : index + 1], urls[index : index + 1]))
                assert more.texts is not None
                utf8 += f"{more.texts[0]}{gap}".encode()
                _add(results, index, more)
            results.texts[index] = LongText(utf8) if isinstance(text, LongText) else utf8.decode()
    return results


def _add(results: Results, index: int, piece: Findings) -> None:
    """Take in a further piece of one page. Counts add up, and the first failure stands."""
    results.failures[index] = results.failures[index] or next(iter(piece.failures), None)
    for name, (value,) in piece.attributes.items():
        column = results.attributes[name]
        before = column[index]
        column[index] = before + value if type(before) is int and type(value) is int else before or value


def _cut(text: Text) -> Iterator[tuple[str, str]]:
    """Each piece, and the character between it and the next. The last piece is never a scrap."""
    start = 0
    while (left := len(text) - start) > PIECE_CHARACTERS:
        most = min(PIECE_CHARACTERS, left * 2 // 3)
        window = text[start : start + most]
        found = next(filter(None, (gap.match(window, most // 2) for gap in _LAST_GAPS)), None)
        yield (window[: found.start(1)], found[1]) if found else (window, "")
        start += found.end() if found else most
    yield text[start:], ""
