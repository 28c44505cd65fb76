"""What the rule sets Gopher, C4 and FineWeb share: their attribute, and what they know of languages and lines.

The published rules were made for English. A page in any other language, or in an unknown one, gets those that hold
for prose in general.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from wdsbuild.curate.clean.base import Cleaner

ENGLISH = "en"

SENTENCE_MARKS = ".?!‼‽⁇⁈⁉。｡．？！﹒﹖﹗։؟۔܀܁܂।॥།။።፧᙮។៕᠃᱾꯫"
"""What ends a sentence, in any script."""

WITHOUT_SENTENCE_MARKS = frozenset({"th", "lo", "hy", "am", "ti"})
"""Thai and Lao end a sentence with a space. Armenian, Amharic and Tigrinya are often typed with colons for the mark."""

# Thai and Lao, Tibetan, Burmese, Khmer, kana, and Chinese characters.
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{UNSPACED_SCRIPTS}]{{2,1000}}")

_BLOCK_CHARACTERS = 1 << 16


class RuleSet(Cleaner):
    """Gives one attribute, of its own name: the first rule that a page fails, or None."""

    name: ClassVar[str]
    version: ClassVar[int]
    """Raise it with any change to a page's result, also one made in a module that the rule set uses."""

    needs_languages = True

    @property
    def attributes(self) -> Mapping[str, str]:
        return {self.name: "text"}

    @property
    def fingerprint(self) -> str:
        return f"{self.name} {self.version}, Unicode {unicodedata.unidata_version}"


def unspaced_words(text: str) -> int:
    """An estimate of the words that no space sets apart, as in Chinese or Thai: one for every two characters."""
    return sum((run.end() - run.start()) // 2 for run in _UNSPACED_RUN.finditer(text))


def blocks_of_lines(text: str) -> Iterator[str]:
    """The text in pieces that end at line feeds, so that a huge text's lines need not all be held at once."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def with_line_feeds(text: str) -> str:
    """The text with each Windows line ending as a line feed."""
    return text.replace("\r\n", "\n") if "\r" in text else text


def duplicates(parts: Sequence[str]) -> tuple[int, int]:
    """How many of the parts equal an earlier one, and how many characters those hold."""
    distinct = set(parts)
    if len(distinct) == len(parts):
        return 0, 0
    return len(parts) - len(distinct), sum(map(len, parts)) - sum(map(len, distinct))
