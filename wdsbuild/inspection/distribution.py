"""An attribute's distribution: exact counts by value or by quantile, in bounded memory."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, Literal, NamedTuple

import numpy as np

from wdsbuild.read.attributes import BOOLEAN, INTEGER, NULL, NUMBER, TEXT
from wdsbuild.rows import Array, mix64

_QUANTILES = 10
_MOST_NUMBERS = 32
"""Numbers with more distinct values than this are counted by quantile."""
_SAMPLE_SIZE = 1 << 16
"""How many numbers the bounds of the quantiles are chosen from."""
_MOST_HELD = 1 << 18
"""Up to so many numbers stay in memory, and are not read a second time."""
_CANDIDATES = 1 << 14
"""A text that has more than one part in so many of all the weight is sure to be found."""
_LABEL_CHARACTERS = 50


class Weighted(NamedTuple):
    """Some documents."""

    values: Array
    """None and NaN are null."""
    weights: Array
    """A row of integers for each thing that is counted, such as tokens, with an entry for each document."""


Read = Callable[[], Iterable[Weighted]]
"""Gives all the documents, each time that it is called."""


class Bin(NamedTuple):
    """A row of a distribution. A range runs from `value` up to `end`, which only the last range includes."""

    kind: Literal["value", "range", "last range", "others", "null"]
    value: Any
    counts: list[int]
    """The sum of each weight."""
    end: float | None = None

    @property
    def label(self) -> str:
        """A text that could pass for one of the other labels is quoted."""
        if self.kind in ("others", "null"):
            return f"({self.kind})"
        if isinstance(self.end, int):
            last = self.end - (self.kind == "range")
            return str(last) if last == self.value else f"{self.value} to {last}"
        if self.end is not None:
            return f"{_spelled(self.value)} to {'under ' if self.kind == 'range' else ''}{_spelled(self.end)}"
        if not isinstance(self.value, str):
            return _spelled(self.value)
        half = _LABEL_CHARACTERS // 2
        text = self.value if len(self.value) <= 2 * half + 1 else f"{self.value[:half]}…{self.value[-half:]}"
        return text if text and text == text.strip() and not text.startswith("(") else f'"{text}"'


def _spelled(number: float) -> str:
    if isinstance(number, bool):
        return str(number).lower()
    return repr(number).removesuffix(".0")


def distribution(read: Read, kind: str, most_texts: int) -> list[Bin]:
    """The bins of an attribute of this type. Each document is in one. They are read once, or twice for many values.

    Numbers are in rising order. Texts are in falling order of weight, and all but `most_texts` share a bin.

    >>> documents = Weighted(np.array(["en", "de", None, "en"]), np.array([[5, 7, 1, 4]]))
    >>> [(one.label, one.counts) for one in distribution(lambda: [documents], "text", 10)]
    [('en', [9]), ('de', [7]), ('(null)', [1])]
    """
    return _of_texts(read, most_texts) if kind in (TEXT, NULL) else _of_numbers(read, kind)


def _sums(bins: Array, weights: Array, count: int) -> Array:
    """For each of `count` bins, the sum of each weight. A float holds the sums of one batch exactly."""
    return np.stack([np.bincount(bins, own, count) for own in weights], axis=1).astype(np.int64)


class _ExactCounts:
    """The sums of the weights for each distinct value."""

    def __init__(self) -> None:
        self.sums: dict[Any, Array] = {}

    def add(self, values: Iterable[object], sums: Array) -> None:
        for value, own in zip(values, sums):
            self.sums[value] = own + self.sums.get(value, 0)

    def pop_null(self) -> list[Bin]:
        sums = self.sums.pop(None, None)
        return [] if sums is None else [Bin("null", None, sums.tolist())]

    def bins(self) -> list[Bin]:
        return [Bin("value", value, sums.tolist()) for value, sums in sorted(self.sums.items())]


# Numbers and truth values.


def _of_numbers(read: Read, kind: str) -> list[Bin]:
    exact = _ExactCounts()
    sample = _Sample()
    has_few = True
    held: list[Weighted] | None = []
    for batch in read():
        numbers, weights, null_weights = _without_nulls(batch, kind)
        sample.add(numbers)
        if held is not None and sample.seen <= _MOST_HELD:
            held.append(Weighted(numbers, weights))
        else:
            held = None
        if null_weights.size:
            exact.add([None], null_weights.sum(axis=1)[None])
        if has_few:
            values, bins = np.unique(numbers, return_inverse=True)
            has_few = len(exact.sums.keys() - {None} | set(values.tolist())) <= _MOST_NUMBERS
        if has_few:
            exact.add(values.tolist(), _sums(bins, weights, len(values)))
    null = exact.pop_null()
    if has_few:
        return exact.bins() + null
    return _quantiles(read() if held is None else held, kind, sample) + null


def _without_nulls(batch: Weighted, kind: str) -> tuple[Array, Array, Array]:
    """The numbers, their weights, and the weights of the nulls."""
    values, weights = batch
    is_null = np.equal(values, np.array(None)) if values.dtype == object else np.zeros(len(values), bool)
    if kind == NUMBER:
        values = values.astype(np.float64)
        is_null = np.isnan(values)
    dtype = {INTEGER: np.int64, NUMBER: np.float64, BOOLEAN: np.bool_}[kind]
    return values[~is_null].astype(dtype), weights[:, ~is_null], weights[:, is_null]


class _Sample:
    """A uniform sample of some numbers: those whose positions have the lowest hashes. It also has their extremes."""

    def __init__(self) -> None:
        self.lowest = math.inf
        self.highest = -math.inf
        self.seen = 0
        self._numbers: list[Array] = []
        self._keys: list[Array] = []
        self._held = 0

    def add(self, numbers: Array) -> None:
        if not len(numbers):
            return
        self.lowest = min(self.lowest, numbers.min().item())
        self.highest = max(self.highest, numbers.max().item())
        self._keys.append(mix64(np.arange(self.seen, self.seen + len(numbers), dtype=np.uint64)))
        self._numbers.append(numbers)
        self.seen += len(numbers)
        self._held += len(numbers)
        if self._held > 3 * _SAMPLE_SIZE:
            self._trim()

    def sorted(self) -> Array:
        self._trim()
        return np.sort(self._numbers[0])

    def _trim(self) -> None:
        keys = np.concatenate(self._keys)
        self._held = min(len(keys), _SAMPLE_SIZE)
        lowest = np.argpartition(keys, self._held - 1)[: self._held]
        self._keys, self._numbers = [keys[lowest]], [np.concatenate(self._numbers)[lowest]]


def _quantiles(batches: Iterable[Weighted], kind: str, sample: _Sample) -> list[Bin]:
    bounds = _bounds(sample.sorted())
    exact = _ExactCounts()
    for batch in batches:
        numbers, weights, _ = _without_nulls(batch, kind)
        bins = np.searchsorted(np.array(bounds, numbers.dtype), numbers, "right")
        exact.add(range(len(bounds) + 1), _sums(bins, weights, len(bounds) + 1))
    lowest, highest = sample.lowest, sample.highest
    if kind == NUMBER:  # These need no more digits than the bounds between them.
        digits = max([3, *(len(Decimal(repr(bound)).normalize().as_tuple().digits) for bound in bounds)])
        lowest = float(Context(digits, ROUND_FLOOR).create_decimal(repr(lowest)))
        highest = float(Context(digits, ROUND_CEILING).create_decimal(repr(highest)))
    starts = [lowest, *bounds]
    ranges = [Bin("range", starts[index], exact.sums[index].tolist(), end) for index, end in enumerate(bounds)]
    return [*ranges, Bin("last range", starts[-1], exact.sums[len(bounds)].tolist(), highest)]


def _bounds(sample: Array) -> list[float]:
    """Round numbers that cut a sorted sample into about equal parts. A very common value takes one part, not several.

    >>> _bounds(np.array([0] * 900 + list(range(1, 91))))
    [1, 11, 21, 31, 41, 51, 61, 71, 81]
    """
    bounds = []
    start = 0
    for parts_left in range(_QUANTILES, 1, -1):
        next_value = int(sample.searchsorted(sample[start], "right"))
        cut = max(start + (len(sample) - start) // parts_left, next_value)
        if cut == len(sample):
            break
        bounds.append(_rounded(sample[cut].item(), sample, sample[start].item()))
        start = int(sample.searchsorted(bounds[-1]))
    return bounds


def _rounded(bound: float, sample: Array, floor: float) -> float:
    """The roundest number above `floor` that cuts the sample where `bound` does, give or take one part in 1,000."""
    if not bound or math.isinf(bound):
        return bound
    magnitude = math.floor(math.log10(abs(bound)))
    for digits in range(15):
        rounded = round(bound, digits - magnitude)
        if floor < rounded <= sample[-1].item():
            moved = abs(sample.searchsorted(rounded) - sample.searchsorted(bound))
            if moved <= len(sample) // 1000:
                return rounded
    return bound


# Texts.


def _of_texts(read: Read, most: int) -> list[Bin]:
    exact = _ExactCounts()
    heavy: _HeavyHitters | None = None
    for batch in read():
        texts, sums = _grouped(batch)
        if heavy is None and len(exact.sums) + len(texts) > _CANDIDATES:
            heavy = _HeavyHitters(most + 1)  # Null may be among them.
            heavy.add(list(exact.sums), [int(own.sum()) for own in exact.sums.values()])
        if heavy is None:
            exact.add(texts, sums)
        else:
            heavy.add(texts, sums.sum(axis=1).tolist())
    others: list[list[int]] = []
    if heavy is not None:
        exact, others = _recounted(read, heavy.candidates() | {None})
    null = exact.pop_null()
    bins = sorted(exact.bins(), key=lambda one: one.counts, reverse=True)
    others += [one.counts for one in bins[most:]]
    return bins[:most] + ([Bin("others", None, np.sum(others, axis=0).tolist())] if others else []) + null


def _grouped(batch: Weighted) -> tuple[list[object], Array]:
    """A batch's distinct values, and the sums of each one's weights."""
    indexes: dict[object, int] = {}
    bins = np.array([indexes.setdefault(text, len(indexes)) for text in batch.values.tolist()], np.int64)
    return list(indexes), _sums(bins, batch.weights, len(indexes))


def _recounted(read: Read, candidates: set[object]) -> tuple[_ExactCounts, list[list[int]]]:
    """The exact counts of some values, and the sums of all others, if there are any."""
    exact = _ExactCounts()
    others: list[list[int]] = []
    for values, weights in read():
        is_candidate = np.fromiter(map(candidates.__contains__, values.tolist()), bool, len(values))
        exact.add(*_grouped(Weighted(values[is_candidate], weights[:, is_candidate])))
        if not is_candidate.all():
            others = [np.sum([*others, weights[:, ~is_candidate].sum(axis=1)], axis=0).tolist()]
    return exact, others


class _HeavyHitters:
    """Candidates for the heaviest of very many values: a Misra-Gries summary, and the `most` heaviest that it has held.

    The summary has the values that recur, and the others are the heaviest where none does.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._summary: dict[object, int] = {}
        self._heaviest: Counter[object] = Counter()

    def add(self, values: list[object], weights: list[int]) -> None:
        added = dict(zip(values, weights))
        for value in added.keys() & self._summary.keys():
            added[value] += self._summary[value]
        self._summary |= added
        if len(self._summary) > 2 * _CANDIDATES:
            self._prune()

    def candidates(self) -> set[object]:
        return {*self._summary, *self._heaviest}

    def _prune(self) -> None:
        heaviest = heapq.nlargest(self._most, self._summary, key=self._summary.__getitem__)
        self._heaviest |= Counter({value: self._summary[value] for value in heaviest})
        self._heaviest = Counter(dict(self._heaviest.most_common(self._most)))
        cut = sorted(self._summary.values())[-_CANDIDATES]
        self._summary = {value: weight - cut for value, weight in self._summary.items() if weight > cut}
