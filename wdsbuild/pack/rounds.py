"""The order of a source's documents where some are used several times. Copies lie as far apart as they can.

The source is gone through in *rounds*, each in the store's order. The documents that are used n times make n passes
over the store, and each pass is spread evenly over its share of the rounds. So every part of the result has the same
blend of documents, and a task reads a section only for the few rounds that take something of it.
"""

from dataclasses import dataclass

from wdsbuild.rows import Array

_ROUND_TOKENS = 1 << 22
_MOST_ROUNDS_IN_A_LAP = 64


@dataclass(frozen=True)
class Rounds:
    """The rounds of one source.

    >>> import numpy as np
    >>> rounds = Rounds(laps=2, lap_rounds=2, documents=4)
    >>> indexes, uses = np.arange(4), np.array([1, 2, 1, 1])
    >>> [indexes[rounds.has(number, indexes, uses)].tolist() for number in range(rounds.count)]
    [[0, 1], [], [1, 2], [3]]
    """

    laps: int
    """A *lap* is a run of rounds that has no document twice. There are as many as the most uses of any document."""
    lap_rounds: int
    documents: int
    """How many the source has, each counted once. An *index* counts these."""

    @classmethod
    def of(cls, most_uses: int, documents: int, tokens: int) -> "Rounds":
        """With two rounds in a lap, a whole round lies between two copies. More of them blend a large source finer."""
        lap_rounds = min(max(tokens // _ROUND_TOKENS, 2), _MOST_ROUNDS_IN_A_LAP)
        return cls(most_uses, lap_rounds if most_uses > 1 else 1, documents)

    @property
    def count(self) -> int:
        return self.laps * self.lap_rounds

    def of_use(self, use: int | Array, indexes: Array, uses: Array) -> Array:
        """The round of one use, counted from 0, of documents that have so many `uses`."""
        first = use * self.count // uses
        width = (use + 1) * self.count // uses - first
        rounds: Array = first + indexes * width // self.documents
        return rounds

    def has(self, round: int, indexes: Array, uses: Array) -> Array:
        """Whether each of some documents is in a round. Each has one use at least."""
        use = ((round + 1) * uses - 1) // self.count
        is_in: Array = self.of_use(use, indexes, uses) == round
        return is_in
