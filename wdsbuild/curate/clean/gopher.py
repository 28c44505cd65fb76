"""Gopher's rules on repetition and quality (Rae et al., 2021), as FineWeb applies them."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from wdsbuild.curate.clean.base import Findings, Pages
from wdsbuild.curate.clean.ngrams import MAX_PAGES, RepeatedNgrams
from wdsbuild.curate.clean.rules import ENGLISH, RuleSet, duplicates, unspaced_words, with_line_feeds
from wdsbuild.curate.clean.tokens import Flags, Tokens

# Repetition. Shares of characters are of the whole text.
MAX_DUPLICATES = 0.30  # Of the paragraphs, and of the lines.
MAX_DUPLICATE_CHARACTERS = 0.20
MAX_COMMONEST_NGRAM_CHARACTERS = {2: 0.20, 3: 0.18, 4: 0.16}
MAX_DUPLICATE_NGRAM_CHARACTERS = {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.10}

# Quality.
MIN_WORDS, MAX_WORDS = 50, 100_000
MIN_MEAN_WORD_LENGTH, MAX_MEAN_WORD_LENGTH = 3, 10  # English only.
MAX_SYMBOLS_PER_TOKEN = 0.1  # For hash signs, and for ellipses.
MAX_BULLET_LINES = 0.9
MAX_ELLIPSIS_LINES = 0.3
MIN_TOKENS_WITH_LETTERS = 0.8
MIN_TOKENS_WITH_LETTERS_OUTSIDE_ENGLISH = 0.65  # Longer words and more commas make marks a larger share.
STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")  # English only.
MIN_STOP_WORDS = 2

MAX_CHARACTERS = 2_000_000
"""Not a published rule: it bounds memory. It is twice what the most words of the greatest mean length hold."""

_GROUP_CHARACTERS = 200_000  # Pages are judged in groups whose arrays fit the processor's cache.
_PARAGRAPH_BREAK = re.compile("\n\n\n*")
_LINE_BREAK = re.compile("\n\n*")

Rules = Iterator[tuple[str, Flags]]
"""Each rule's name, and whether each page fails it."""


class Gopher(RuleSet):
    """Drops pages that repeat themselves, or that do not look like prose."""

    name = "gopher"
    version = 1

    def __call__(self, pages: Pages, /) -> Findings:
        texts = [with_line_feeds(text) for text in pages.texts]
        failures = [_first_failure_before_tokens(text) for text in texts]
        for group in _groups({page: len(texts[page]) for page, failure in enumerate(failures) if failure is None}):
            english = np.array([pages.languages[page] == ENGLISH for page in group])
            found = _first_failures([texts[page] for page in group], english)
            for page, failure in zip(group, found, strict=True):
                failures[page] = failure
        return Findings({self.name: failures}, failures)


def _first_failure_before_tokens(text: str) -> str | None:
    if not text or text.isspace():
        return "too few words"
    if len(text) > MAX_CHARACTERS:
        return "too many characters"
    for name, parts in ("paragraphs", _PARAGRAPH_BREAK.split(text.strip())), ("lines", _LINE_BREAK.split(text)):
        count, characters = duplicates(parts)
        if count / len(parts) > MAX_DUPLICATES:
            return f"duplicate {name}"
        if characters / len(text) > MAX_DUPLICATE_CHARACTERS:
            return f"text in duplicate {name}"
    return None


def _first_failures(texts: Sequence[str], english: Flags) -> list[str | None]:
    tokens = Tokens(texts)
    failures: list[str | None] = [None] * len(texts)
    for rules in _ngram_rules(texts, tokens, english), _quality_rules(texts, tokens, english):
        for name, failed in rules:
            for page in np.flatnonzero(failed).tolist():
                failures[page] = failures[page] or name
    return failures


def _ngram_rules(texts: Sequence[str], tokens: Tokens, english: Flags) -> Rules:
    characters = np.array([len(text) for text in texts])
    ngrams = RepeatedNgrams(tokens)
    passing = np.ones(len(texts), bool)

    for n, limit in MAX_COMMONEST_NGRAM_CHARACTERS.items():
        counts, lengths = ngrams.commonest(n)
        # In a script without spaces a token is a whole clause, so one n-gram can be much of a good page.
        failed = (counts * lengths / characters > limit) & (english | (counts > 1))
        passing &= ~failed
        yield f"one {n}-gram dominates", failed

    for n, limit in MAX_DUPLICATE_NGRAM_CHARACTERS.items():
        failed = passing & (ngrams.duplicate_characters_bound(n) / characters > limit)
        for page in np.flatnonzero(failed).tolist():
            failed[page] = ngrams.duplicate_characters(n, page) / characters[page] > limit
        passing &= ~failed
        yield f"duplicate {n}-grams", failed


def _quality_rules(texts: Sequence[str], tokens: Tokens, english: Flags) -> Rules:
    unspaced = np.array(
        [0 if is_english else unspaced_words(text) for text, is_english in zip(texts, english, strict=True)]
    )
    token_counts = tokens.counts + unspaced

    words = tokens.sum_by_page(tokens.is_word) + unspaced
    yield "too few words", words < MIN_WORDS
    yield "too many words", words > MAX_WORDS

    mean_length = tokens.sum_by_page(tokens.lengths * tokens.is_word) / np.maximum(words, 1)
    yield "words too short", english & (mean_length < MIN_MEAN_WORD_LENGTH)
    yield "words too long", english & (mean_length > MAX_MEAN_WORD_LENGTH)

    hash_signs = np.array([text.count("#") if "#" in text else 0 for text in texts])
    yield "too many hash signs", hash_signs / token_counts > MAX_SYMBOLS_PER_TOKEN
    ellipses = np.array([text.count("...") + text.count("…") for text in texts])
    yield "too many ellipses", ellipses / token_counts > MAX_SYMBOLS_PER_TOKEN

    bullet_lines, ellipsis_lines = np.array([_bullet_and_ellipsis_shares(text) for text in texts]).T
    yield "too many bullet lines", bullet_lines > MAX_BULLET_LINES
    yield "too many lines end in an ellipsis", ellipsis_lines > MAX_ELLIPSIS_LINES

    with_letters = (tokens.sum_by_page(tokens.has_letter) + unspaced) / token_counts
    minimum = np.where(english, MIN_TOKENS_WITH_LETTERS, MIN_TOKENS_WITH_LETTERS_OUTSIDE_ENGLISH)
    yield "too few tokens with letters", with_letters < minimum

    stop_words = np.zeros(len(texts), np.int64)
    for stop_word in Tokens(STOP_WORDS).hashes:
        stop_words += np.logical_or.reduceat(tokens.hashes == stop_word, tokens.bounds[:-1])
    yield "too few stop words", english & (stop_words < MIN_STOP_WORDS)


def _bullet_and_ellipsis_shares(text: str) -> tuple[float, float]:
    """The share of lines that start with a bullet, and of those that end in an ellipsis. Blank lines count."""
    lines = text.splitlines()
    bullets = ellipses = 0
    for line in filter(None, map(str.strip, lines)):
        bullets += line[0] in "•-"
        ellipses += line.endswith(("...", "…"))
    return bullets / len(lines), ellipses / len(lines)


def _groups(lengths: dict[int, int]) -> Iterator[list[int]]:
    """The pages, given with their lengths, in groups to judge together. A long page is a group by itself."""
    group: list[int] = []
    characters = 0
    for page, length in lengths.items():
        if group and (characters + length > _GROUP_CHARACTERS or len(group) == MAX_PAGES):
            yield group
            group, characters = [], 0
        group.append(page)
        characters += length
    if group:
        yield group
