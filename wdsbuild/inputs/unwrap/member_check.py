"""Refusing an archive whose members are not one corpus: those of several splits, or stray text among records."""

from collections.abc import Callable, Iterable
from functools import cached_property

from wdsbuild.errors import InputError, listing
from wdsbuild.inputs import kinds
from wdsbuild.inputs.formats.plaintext import cuts
from wdsbuild.inputs.splits import BULK_RATIO, SplitCensus, inputs_for, split_call
from wdsbuild.options.fields import TRAIN

_MOST_NAMES = 3


class MemberCheck:
    """Is told of each member as it is read. --on-error skip does not pass over its refusals.

    `all_paths` lists the archive, which takes a second pass over a tar. So it is called only once a member looks
    wrong. It is None for a tar that can be read only once, which may be refused as late as its end.
    """

    def __init__(self, archive: str, separator: str | None, all_paths: Callable[[], Iterable[str]] | None) -> None:
        self._archive = archive
        self._separator = separator
        self._all_paths = all_paths
        self._census = SplitCensus()
        self._are_splits_checked = False
        self._text_names: list[str] = []
        self._texts = 0
        self._record_files = 0

    def before(self, path: str) -> None:
        """Takes a member that is about to be read."""
        if self._are_splits_checked:
            return
        is_document = self._is_document(path)
        is_first_held_out = self._census.examples.keys() <= {TRAIN, None}
        name = self._census.add(path, is_document)
        if name is None or name.split == TRAIN:
            return
        follows_train = TRAIN in self._census.examples
        if self._all_paths and (follows_train or not (is_document and name.rest) or name.folders_below is not None):
            self.check_all_splits()
        elif is_first_held_out and follows_train and None not in self._census.examples:
            self._refuse_splits(self._census)

    def check_all_splits(self) -> None:
        """Judge the splits by the list of all members."""
        self._refuse_splits(self._listed[0])
        self._are_splits_checked = True

    def gave(self, path: str, is_text: bool) -> None:
        """Takes a member that has turned out to be a text file, or a file of records."""
        self._texts += is_text
        self._record_files += not is_text
        if is_text and len(self._text_names) < _MOST_NAMES:
            self._text_names.append(path)
        if self._all_paths and self._may_have_strays():
            _, texts, others = self._listed
            if texts <= BULK_RATIO * others:
                raise self._strays()

    def finish(self) -> None:
        if not self._are_splits_checked:
            self._refuse_splits(self._census)
        if self._may_have_strays() and self._texts <= BULK_RATIO * self._record_files:
            raise self._strays()

    @cached_property
    def _listed(self) -> tuple[SplitCensus, int, int]:
        """The census of all members, and how many of them may be text files and how many cannot."""
        assert self._all_paths
        census = SplitCensus()
        texts = 0
        others = 0
        for path in self._all_paths():
            census.add(path, self._is_document(path))
            if kinds.named(path).kind in (kinds.TEXT, None):
                texts += 1
            else:
                others += 1
        return census, texts, others

    def _is_document(self, path: str) -> bool:
        kind = kinds.named(path).kind
        return kind is None or (kind == kinds.TEXT and not cuts(self._separator))

    def _may_have_strays(self) -> bool:
        return self._separator is None and self._texts > 0 and self._record_files > 0

    def _strays(self) -> InputError:
        return InputError(
            f"Text files lie among the files of records in {self._archive}, and may be no part of the corpus: "
            f"{listing(self._text_names)}. If each is a document, pass --separator none. "
            "To leave them out, unpack it and name only the data."
        )

    def _refuse_splits(self, census: SplitCensus) -> None:
        if not census.shows_splits():
            return
        examples = census.examples
        every = [path for paths in examples.values() for path in paths]
        named = {split or TRAIN: paths for split, paths in examples.items() if split or TRAIN not in examples}
        call = split_call({split: inputs_for(paths, every) for split, paths in named.items()})
        raise InputError(
            f"The members of {self._archive} are named for different splits: "
            f"{listing(paths[0] for paths in examples.values())}. Unpack it, and name each split's files, as in: {call}"
        )
