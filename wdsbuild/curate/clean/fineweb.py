"""FineWeb's own rules (Penedo et al., 2024). They were made for text that C4's rules have rewritten."""

from wdsbuild.curate.clean.base import Findings, Pages
from wdsbuild.curate.clean.rules import (
    ENGLISH,
    SENTENCE_MARKS,
    WITHOUT_SENTENCE_MARKS,
    RuleSet,
    blocks_of_lines,
    unspaced_words,
    with_line_feeds,
)
from wdsbuild.curate.clean.tokens import Tokens

MIN_PUNCTUATED_LINES = 0.12
SHORT_LINE_LENGTH = 30
MAX_SHORT_LINES = 0.67  # English only, as in FineWeb-2.
MAX_DUPLICATE_CHARACTERS = 0.01
MAX_DUPLICATE_CHARACTERS_OUTSIDE_ENGLISH = 0.1  # As in FineWeb-2.
MAX_LINE_FEEDS_PER_TOKEN = 0.3

_SENTENCE_MARKS = frozenset(SENTENCE_MARKS)
_PIECE_CHARACTERS = 200_000


class FineWeb(RuleSet):
    """Drops pages whose lines look like a menu or a list."""

    name = "fineweb"
    version = 1

    def __call__(self, pages: Pages, /) -> Findings:
        failures = [
            _first_failure(with_line_feeds(text), language)
            for text, language in zip(pages.texts, pages.languages, strict=True)
        ]
        return Findings({self.name: failures}, failures)


def _first_failure(text: str, language: str | None) -> str | None:
    english = language == ENGLISH
    lines = punctuated = short = characters = line_feeds = 0
    distinct: set[str] = set()
    for block in blocks_of_lines(text):
        parts = block.split("\n")
        line_feeds += len(parts) - 1
        filled = list(filter(str.strip, parts))
        lines += len(filled)
        punctuated += len([line for line in filled if line[-1] in _SENTENCE_MARKS])
        short += len([line for line in filled if len(line) <= SHORT_LINE_LENGTH])
        characters += sum(map(len, filled))
        distinct.update(filled)

    if not lines:
        return "no text"
    if punctuated / lines < MIN_PUNCTUATED_LINES and language not in WITHOUT_SENTENCE_MARKS:
        return "too few lines end in punctuation"
    if english and short / lines > MAX_SHORT_LINES:
        return "too many short lines"
    duplicate_share = (characters - sum(map(len, distinct))) / (len(text) - line_feeds)
    if duplicate_share > (MAX_DUPLICATE_CHARACTERS if english else MAX_DUPLICATE_CHARACTERS_OUTSIDE_ENGLISH):
        return "text in duplicate lines"
    if _has_too_many_line_feeds(text, line_feeds, english):
        return "too many line feeds"
    return None


def _has_too_many_line_feeds(text: str, line_feeds: int, english: bool) -> bool:
    # White space alone sets apart enough tokens in most pages, and is far quicker to look for.
    enough = min(int(line_feeds / MAX_LINE_FEEDS_PER_TOKEN), _PIECE_CHARACTERS)
    if line_feeds / len(text.split(None, enough)) <= MAX_LINE_FEEDS_PER_TOKEN:
        return False
    tokens = 0 if english else unspaced_words(text)
    for block in blocks_of_lines(text):
        # Only a huge line is cut, which may count one of its words twice.
        for start in range(0, len(block), _PIECE_CHARACTERS):
            tokens += int(Tokens([block[start : start + _PIECE_CHARACTERS]]).counts[0])
    return line_feeds / tokens > MAX_LINE_FEEDS_PER_TOKEN
