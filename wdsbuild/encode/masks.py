"""From an example's text to its ids and loss mask, without the token offsets that not every engine gives.

Tokens and characters are both given an offset in bytes, so that they can be compared. A token's offset is the summed
width of the vocabulary strings before it. A character's offset is its byte offset if the tokens spell the text's
bytes, and otherwise the summed width of the tokens that the text before it encodes to.
"""

import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
import numpy.typing as npt

from wdsbuild.encode.tokenizing.engines import Ids
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.rows import offsets_of

TextRange = tuple[int, int]
"""The start and stop of some characters of a text."""

Mask = npt.NDArray[np.uint8]

EMPTY_ANSWER = "empty_answer"
"""The reason for skipping a record that would teach a model to stop at once."""

_NORMALIZING = ("normalizer", "piece_normalizer")


@dataclass(frozen=True, slots=True)
class Example:
    """A record rendered as text. Its ranges are sorted."""

    text: str
    trained: tuple[TextRange, ...] | None
    """The characters that are trained; None for all."""
    literals: tuple[TextRange, ...] = ()
    """Text from the data. A special-token string that overlaps it stays text."""
    wrapped: bool = False
    """Whether it gets a document's BOS, and its EOS, which is trained."""
    routed_by: str | None = None
    remarks: frozenset[str] = frozenset()
    make_own_text: Callable[[], str] = field(default=str, compare=False, repr=False)

    @property
    def own_text(self) -> str:
        """The text without the template and the system prompt; or the whole text, if that leaves nothing."""
        return self.make_own_text() or self.text

    def __len__(self) -> int:
        return len(self.text)


def encode_examples(tokenizer: Tokenizer, examples: Sequence[Example]) -> tuple[Ids, npt.NDArray[np.int64], Mask]:
    """The examples' ids end to end, how many each has, and 1 for each token that overlaps a trained range."""
    rows = tokenizer.encode_bare([example.text for example in examples], special=True)
    if (together := _finish_together(tokenizer, examples, rows)) is not None:
        return together
    masker = _Masker(tokenizer)
    all_ids = [np.empty(0, tokenizer.dtype)]
    masks = [np.empty(0, np.uint8)]
    for example, row in zip(examples, rows):
        ids, mask = masker.finish(example, row)
        all_ids.append(ids)
        masks.append(mask)
    lengths = np.array([len(mask) for mask in masks[1:]], np.int64)
    return np.concatenate(all_ids), lengths, np.concatenate(masks)


def _finish_together(
    tokenizer: Tokenizer, examples: Sequence[Example], rows: list[Ids]
) -> tuple[Ids, npt.NDArray[np.int64], Mask] | None:
    """All the masks in a few array operations. None unless each example's tokens spell just its bytes."""
    vocabulary = tokenizer.vocabulary
    normalizers = {own.get("type") for stage in _NORMALIZING for own in vocabulary.components(stage)}
    if not (examples and vocabulary.byte_level and normalizers <= {"NFC"}):
        return None
    if vocabulary.may_miss_markers:
        return None
    cuts: list[int] = []
    text_edges = [0]
    for example in examples:
        text = example.text
        if example.literals or example.wrapped or (normalizers and not unicodedata.is_normalized("NFC", text)):
            return None
        trained = ((0, len(text)),) if example.trained is None else example.trained
        own = [cut for start, stop in trained if start < stop for cut in (start, stop)]
        own.append(len(text))
        first = text_edges[-1]
        cuts += [first + offset for offset in _byte_offsets(text, own)]
        text_edges.append(cuts.pop())
    ids = np.concatenate(rows, dtype=tokenizer.dtype, casting="unsafe")
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    token_edges = offsets_of(vocabulary.widths[ids])
    if token_edges[offsets_of(lengths)].tolist() != text_edges:
        return None
    steps = np.zeros(len(ids) + 1, np.int32)
    np.add.at(steps, np.searchsorted(token_edges[1:], cuts[::2], "right"), 1)
    np.add.at(steps, np.searchsorted(token_edges[:-1], cuts[1::2]), -1)
    return ids, lengths, (np.cumsum(steps[:-1], dtype=np.int32) > 0).view(np.uint8)


class _Masker:
    """In its methods, `specials` are the ranges of a text that are to become special tokens, or other markers."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = tokenizer.vocabulary

    def finish(self, example: Example, ids: Ids) -> tuple[Ids, Mask]:
        """The example's final ids, and their mask.

        In `ids`, the engine has read special-token strings as tokens. The text is encoded again in the few examples
        where that took a string of the data for a token, or missed one of the template.
        """
        text = example.text
        found = list(self._vocabulary.marker_pattern.finditer(text))
        specials = [
            match.span()
            for match in found
            if not (_overlaps(match.span(), example.literals) and match[0] in self._vocabulary.special)
        ]
        reencoded = len(specials) < len(found) or not self._has_markers(ids, [match[0] for match in found])
        if reencoded:
            ids = self._encode_around(text, specials)
        mask = np.full(len(ids), example.trained is None, np.uint8)
        if example.trained:
            token_edges = np.concatenate([[0], np.cumsum(self._vocabulary.widths[ids], dtype=np.int64)])
            cuts = [cut for trained in example.trained for cut in trained]
            if self._vocabulary.byte_level and token_edges[-1] == len(text.encode()):
                offsets = _byte_offsets(text, cuts)
            else:
                special_offsets = token_edges[self._special_indices(ids)].tolist()
                offsets = self._measure(text, cuts, specials, special_offsets, reencoded)
            first_tokens = np.searchsorted(token_edges[1:], offsets[::2], "right")
            stop_tokens = np.searchsorted(token_edges[:-1], offsets[1::2])
            for first_token, stop_token, (start, stop) in zip(first_tokens, stop_tokens, example.trained):
                if start < stop:
                    mask[first_token:stop_token] = 1
        ids = ids.astype(self._tokenizer.dtype)
        return self._wrap(example, ids, mask, specials) if example.wrapped else (ids, mask)

    def _has_markers(self, ids: Ids, markers: list[str]) -> bool:
        """Whether each of the markers became its token, and no other text did.

        A normalizer can turn a look-alike in the data into a special token. Only --allow-special lets that stand.
        """
        vocabulary = self._vocabulary
        expected = [id for marker in markers if vocabulary.is_marker[id := vocabulary.ids[marker]]]
        given = ids[self._special_indices(ids)].tolist()
        return given == expected or (self._tokenizer.allow_special and Counter(given) >= Counter(expected))

    def _special_indices(self, ids: Ids) -> npt.NDArray[np.intp]:
        return np.flatnonzero(self._vocabulary.is_marker[ids])

    def _measure(
        self, text: str, cuts: list[int], specials: list[TextRange], special_offsets: list[int], reencoded: bool
    ) -> list[int]:
        """The byte offsets of the characters at `cuts`.

        Encoding starts afresh at a special token, so only the text since the last one has to be encoded.
        """
        anchors = [(0, 0)]  # Characters whose offsets are known, with those offsets.
        if len(specials) == len(special_offsets):
            anchors += [(start, offset) for (start, _), offset in zip(specials, special_offsets)]
        offsets = []
        for cut in cuts:
            anchor, anchor_offset = anchors[bisect_right(anchors, cut, key=lambda known: known[0]) - 1]
            if reencoded:
                inside = [
                    (start - anchor, stop - anchor) for start, stop in specials if anchor <= start and stop <= cut
                ]
                ids = self._encode_around(text[anchor:cut], inside)
            else:
                [ids] = self._tokenizer.encode_bare([text[anchor:cut]], special=True)
            offsets.append(anchor_offset + int(self._vocabulary.widths[ids].sum()))
        return offsets

    def _encode_around(self, text: str, specials: list[TextRange]) -> Ids:
        """The ids of `text`, where all that lies between `specials` is plain text."""
        arrays = []
        for (start, left), (right, stop) in pairwise([(0, 0), *specials, (len(text), len(text))]):
            before = self._vocabulary.markers.get(text[start:left])
            after = self._vocabulary.markers.get(text[right:stop])
            plain = text[left:right]
            if before and before.rstrip:
                plain = plain.lstrip()
            if after and after.lstrip:
                plain = plain.rstrip()
            arrays.append(self._encode_after(before.content if before else "", plain))
            arrays.append(np.array([after.id] if after else [], np.int64))
        return np.concatenate(arrays, dtype=np.int64)

    def _encode_after(self, token: str, plain: str) -> Ids:
        """The ids of `plain` where it follows the special `token`.

        Some tokenizers put a space before a text, but not before what follows a special token. For those, `plain`
        is encoded behind a NUL, which takes the space and is then dropped.
        """
        encode = self._tokenizer.encode_bare
        alone, nul, behind_nul = encode([plain, "\0", "\0" + plain], special=False)
        letter, behind_token = encode(["a", token + "a"], special=True)
        token_matters = token and not np.array_equal(letter, behind_token[1:])
        if token_matters and np.array_equal(nul, behind_nul[: len(nul)]):
            return behind_nul[len(nul) :]
        return alone

    def _wrap(self, example: Example, ids: Ids, mask: Mask, specials: list[TextRange]) -> tuple[Ids, Mask]:
        """Add BOS and EOS, unless the template wrote them."""
        bos = self._tokenizer.bos_id
        eos = self._tokenizer.eos_id
        has_bos = self._tokenizer.starts_with_bos(ids)
        start, stop = specials[-1] if specials else (0, 0)
        has_eos = self._vocabulary.ids.get(example.text[start:stop]) == eos and not example.text[stop:].strip()
        before = np.array([] if bos is None or has_bos else [bos], ids.dtype)
        after = np.array([] if eos is None or has_eos else [eos], ids.dtype)
        mask_before = np.full(len(before), example.trained is None, np.uint8)
        mask_after = np.ones(len(after), np.uint8)
        return np.concatenate([before, ids, after]), np.concatenate([mask_before, mask, mask_after])


def _overlaps(one: TextRange, others: Sequence[TextRange]) -> bool:
    """Whether `one` shares a character with any of `others`, which are sorted."""
    start, stop = one
    first = bisect_right(others, start, key=lambda other: other[1])
    return first < len(others) and others[first][0] < stop


def _byte_offsets(text: str, cuts: list[int]) -> list[int]:
    """The offsets in UTF-8 of the characters at `cuts`, which are sorted."""
    if text.isascii():
        return cuts
    return list(accumulate(len(text[start:stop].encode()) for start, stop in pairwise([0, *cuts])))
