"""C4's rules (Raffel et al., 2020), as FineWeb applies them: without those on end punctuation and bad words."""

import re
from itertools import islice

from wdsbuild.curate.clean.base import Findings, Pages
from wdsbuild.curate.clean.rules import (
    ENGLISH,
    SENTENCE_MARKS,
    UNSPACED_SCRIPTS,
    WITHOUT_SENTENCE_MARKS,
    RuleSet,
    blocks_of_lines,
    unspaced_words,
)

MAX_WORD_LENGTH = 1000
MIN_WORDS_IN_LINE = 3
MIN_SENTENCES = 5
CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
POLICY_PHRASES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")

_PHRASES = ("lorem ipsum", "javascript", "{", *POLICY_PHRASES)
_LONG_WORD = re.compile(rf"(?<!\S)\S{{{MAX_WORD_LENGTH + 1}}}")
_UNSPACED = re.compile(f"[{UNSPACED_SCRIPTS}]")

_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Inc", "Ltd", "Co", "Corp", "vs")
_NOT_ABBREVIATED = "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
_SENTENCE_BREAK = re.compile(
    rf"""
    [{SENTENCE_MARKS}]
    (?<!\.\.) (?<![\s.][A-Za-z]\.) (?<!^[A-Za-z]\.) {_NOT_ABBREVIATED}  # No ellipsis, initial or abbreviation.
    (?: (?=[^\w\s]{{0,3}}\s)      # A space follows, perhaps after quotes or brackets,
      | (?<=[a-z]\.)(?=[A-Z])     # or it was forgotten,
      | (?<![.?!]) | (?<=[^\x00-\u2fff].)  # or the script needs none.
    )
    [^\w{SENTENCE_MARKS}]*+ \w    # Another sentence starts.
    """,
    re.VERBOSE,
)


class C4(RuleSet):
    """Removes boilerplate lines and citation marks. Drops pages with code, placeholder text or few sentences."""

    name = "c4"
    version = 1

    def __call__(self, pages: Pages, /) -> Findings:
        results = [_clean(text, language) for text, language in zip(pages.texts, pages.languages, strict=True)]
        failures = [failure for failure, _ in results]
        return Findings({self.name: failures}, failures, [text for _, text in results])


def _clean(text: str, language: str | None) -> tuple[str | None, str]:
    """The first rule that the page fails and its text as it was, or else None and its new text."""
    kept_blocks = []
    sentences = 0
    for block in blocks_of_lines(text):
        lines = [line for line in map(str.strip, block.splitlines()) if _has_fitting_words(line, language)]
        if not lines:
            continue
        kept = CITATION.sub("", "\n".join(lines))
        lowered = kept.lower()
        if any(phrase in lowered for phrase in _PHRASES):
            failure, lines = _apply_phrases(kept, lowered)
            if failure:
                return failure, text
            if not lines:
                continue
            kept = "\n".join(lines)
        kept_blocks.append(kept)
        if sentences < MIN_SENTENCES:
            sentences += len(lines)  # Each is at least one sentence.
        if sentences < MIN_SENTENCES:
            sentences += sum(map(_sentence_breaks, kept.split("\n")))

    if sentences < (1 if language in WITHOUT_SENTENCE_MARKS else MIN_SENTENCES):
        return "too few sentences", text
    return None, "\n".join(kept_blocks).strip()


def _has_fitting_words(line: str, language: str | None) -> bool:
    """Whether the line has enough words, and none that is too long."""
    words = len(line.split(None, MIN_WORDS_IN_LINE - 1))
    if language != ENGLISH and _UNSPACED.search(line):
        return words + unspaced_words(line[:MAX_WORD_LENGTH]) >= MIN_WORDS_IN_LINE
    return words >= MIN_WORDS_IN_LINE and not (len(line) > MAX_WORD_LENGTH and _LONG_WORD.search(line))


def _apply_phrases(text: str, lowered: str) -> tuple[str | None, list[str]]:
    """The rule that drops the page, or else None and the lines that stay."""
    policy_phrases = [phrase for phrase in POLICY_PHRASES if phrase in lowered]
    kept = []
    for line, lowered_line in zip(text.split("\n"), lowered.split("\n"), strict=True):
        if "lorem ipsum" in lowered_line:
            return "lorem ipsum", []
        if "javascript" in lowered_line:
            continue
        if "{" in line:
            return "curly bracket", []
        if not any(phrase in lowered_line for phrase in policy_phrases):
            kept.append(line)
    return None, kept


def _sentence_breaks(line: str) -> int:
    """How many sentences start inside the line, counted only as far as the rule needs."""
    return len(list(islice(_SENTENCE_BREAK.finditer(line), MIN_SENTENCES)))
