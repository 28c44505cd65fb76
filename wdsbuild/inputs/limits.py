"""--limit: reading stops at the document that meets the last limit."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from wdsbuild.documents import Content
from wdsbuild.inputs.batch import Batch

ALL = ""
"""The key of the limit on the documents of all splits together."""


def _unsplit(contents: Sequence[Content]) -> list[str]:
    return ["any"] * len(contents)


@dataclass(frozen=True)
class Limits:
    """The most documents to read, in all and for each split."""

    most: Mapping[str, int]
    """Documents, by split."""
    splits: tuple[str, ...] = ("any",)
    splits_of: Callable[[Sequence[Content]], list[str]] = _unsplit
    """Gives the split of each document."""

    def apply(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """`batches` until every limit is met. Before that, a document of a full split is skipped as `over_limit`."""
        taken: Counter[str] = Counter()

        def is_full(name: str) -> bool:
            return name in self.most and taken[name] >= self.most[name]

        for batch in batches:
            surplus = []
            for index, split in enumerate(self.splits_of(batch.contents)):
                if is_full(split):
                    surplus.append(index)
                    continue
                taken.update((ALL, split))
                if is_full(ALL) or all(map(is_full, self.splits)):
                    yield batch.head(index + 1).drop(surplus, "over_limit")
                    return
            yield batch.drop(surplus, "over_limit")
