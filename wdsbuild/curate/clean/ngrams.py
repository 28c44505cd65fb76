"""Finds the n-grams of tokens that occur more than once in a page, for many pages at once."""

import numpy as np

from wdsbuild.curate.clean.tokens import Integers, Tokens

# One integer holds a key and a token's position, so that a plain sort groups equal keys. A token's key is its page
# and its hash, which keeps pages apart. An n-gram's key is two positions.
_POSITION_BITS = 21
_PAGE_BITS = 7
_HASH_BITS = 63 - _PAGE_BITS - _POSITION_BITS
_LAST_POSITION = (1 << _POSITION_BITS) - 1

MAX_PAGES = 1 << _PAGE_BITS


class RepeatedNgrams:
    """The n-grams that repeat within their page, for an n that only grows. At most MAX_PAGES and 2**21 tokens.

    A position is a token's index. An n-gram is identified by the position where its page first has it.
    """

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._characters_before = np.concatenate([[0], np.cumsum(tokens.lengths)])
        self._n = 1
        count = len(tokens.lengths)
        hashes = (tokens.hashes >> np.uint64(64 - _HASH_BITS)).astype(np.int64)
        self._keep_repeats(tokens.pages << _HASH_BITS | hashes, np.arange(count))
        # The extra id ends the last page. An n-gram that runs over a page's end has ids that no other has.
        self._token_ids = np.arange(count + 1)
        self._token_ids[self._positions] = self._ids

    def commonest(self, n: int) -> tuple[Integers, Integers]:
        """For each page, the count of its commonest n-gram, and its length with spaces. The first one wins a tie."""
        self._grow_to(n)
        tokens = self._tokens
        # Until a repeat beats it, that is the page's first n-gram, with a count of one.
        best = 1 << _POSITION_BITS | _LAST_POSITION - tokens.bounds[:-1]
        firsts = np.flatnonzero(self._positions == self._ids)
        counts, ids = np.diff(firsts, append=len(self._ids)), self._ids[firsts]
        np.maximum.at(best, tokens.pages[ids], counts << _POSITION_BITS | _LAST_POSITION - ids)

        starts = _LAST_POSITION - (best & _LAST_POSITION)
        lengths = self._characters(starts, np.minimum(starts + n, tokens.bounds[1:])) + n - 1
        return np.where(tokens.counts >= n, best >> _POSITION_BITS, 0), lengths

    def duplicate_characters_bound(self, n: int) -> Integers:
        """For each page, the characters that lie in any n-gram seen before: no less than `duplicate_characters`."""
        self._grow_to(n)
        starts = np.sort(self._positions[self._positions != self._ids])
        ends = starts + n
        ends[:-1] = np.minimum(ends[:-1], starts[1:])
        sums = np.bincount(self._tokens.pages[starts], self._characters(starts, ends), len(self._tokens.counts))
        return sums.astype(np.int64)

    def duplicate_characters(self, n: int, page: int) -> int:
        """Scans a page from the left. An n-gram seen before adds its length without spaces, and is jumped over."""
        self._grow_to(n)
        in_page = (self._positions >= self._tokens.bounds[page]) & (self._positions < self._tokens.bounds[page + 1])
        positions, ids = self._positions[in_page], self._ids[in_page]
        order = np.argsort(positions)
        seen = set()
        counted = []
        resume_at = 0
        for position, ngram in zip(positions[order].tolist(), ids[order].tolist(), strict=True):
            if position < resume_at:
                continue
            if ngram in seen:
                counted.append(position)
                resume_at = position + n
            seen.add(ngram)
        starts = np.array(counted, np.int64)
        return int(self._characters(starts, starts + n).sum())

    def _characters(self, starts: Integers, ends: Integers) -> Integers:
        characters: Integers = self._characters_before[ends] - self._characters_before[starts]
        return characters

    def _grow_to(self, n: int) -> None:
        """An n-gram repeats only if all but its last token do, so each step has fewer positions to look at."""
        while self._n < n:
            next_tokens = self._token_ids[self._positions + self._n]
            self._keep_repeats(self._ids << _POSITION_BITS | next_tokens, self._positions)
            self._n += 1

    def _keep_repeats(self, keys: Integers, positions: Integers) -> None:
        """Keeps the positions whose key is not unique, grouped by key, and gives each its group's first as its id."""
        ranked = np.sort(keys << _POSITION_BITS | positions)
        keys, positions = ranked >> _POSITION_BITS, ranked & _LAST_POSITION
        is_boundary = np.ones(len(keys) + 1, bool)
        is_boundary[1:-1] = keys[1:] != keys[:-1]
        repeats = np.flatnonzero(~(is_boundary[:-1] & is_boundary[1:]))
        self._positions: Integers = positions[repeats]
        firsts = np.flatnonzero(is_boundary[repeats])
        self._ids: Integers = np.repeat(self._positions[firsts], np.diff(firsts, append=len(repeats)))
