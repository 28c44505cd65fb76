"""Samples as bytes: the size of each column's value as a uint32, and then the values. Most have one column."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, pairwise
from typing import Annotated

import msgspec
import numpy as np

from wdsbuild.containers.layout import MASKED_TOKENS, RECORDS, TEXTS, Layout, SampleKind, text_rows, texts_and_fields
from wdsbuild.errors import BadData
from wdsbuild.read.formats.shards import from_json, mds_values, to_json
from wdsbuild.rows import IDS, MASK, SEGMENTS, Array, Rows, offsets_of
from wdsbuild.storage.base import Bytes

_SIZE = struct.Struct("<I")


@dataclass(frozen=True)
class EncodedSamples:
    """Samples whose sizes are known."""

    sizes: Array
    data: Callable[[], Bytes]
    """Gives them end to end, as a shard holds them. It pickles."""

    @classmethod
    def of_values(cls, values: Sequence[bytes]) -> "EncodedSamples":
        sizes = _SIZE.size + np.fromiter(map(len, values), np.int64, len(values))
        return cls(sizes, partial(_samples_of, values))


def _samples_of(values: Iterable[bytes]) -> bytes:
    return b"".join([part for value in values for part in (_SIZE.pack(len(value)), value)])


@dataclass(frozen=True)
class Column(ABC):
    layout: Layout

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def encoding(self) -> str:
        """MDS's name for the way in which the value is stored."""

    @property
    def encodings(self) -> dict[str, str]:
        """Of all the columns of a sample, by their names."""
        return {self.name: self.encoding}

    @abstractmethod
    def encode(self, rows: Rows) -> EncodedSamples: ...

    @abstractmethod
    def decode_value(self, value: memoryview) -> dict[str, Array]:
        """One sample's row of each of the layout's columns. Text and raw records come as UTF-8 bytes."""

    @abstractmethod
    def most_value_bytes(self, lengths: Array) -> Array: ...

    def most_bytes(self, lengths: Array) -> Array:
        """The size of samples of these lengths, or a bound where it depends on their content."""
        return _SIZE.size + self.most_value_bytes(lengths)

    def decode(self, data: bytes, offsets: Array) -> Rows:
        """The samples between these offsets of `data`. Raises BadData if one is not as `encode` makes them."""
        view = memoryview(data)
        rows = [self.decode_sample(view[start:stop]) for start, stop in pairwise(offsets.tolist())]
        columns = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        return Rows(columns, np.array([len(row[IDS]) for row in rows], np.int64))

    def decode_sample(self, sample: memoryview) -> dict[str, Array]:
        (value,) = mds_values(sample, 1)
        return self.decode_value(value)

    def check_length(self, length: int) -> None:
        if self.layout.length not in (None, length):
            raise BadData(f"a sample has {length:,} {self.layout.unit}, not {self.layout.length:,}")


class TokenBytes(Column):
    """The ids as int64, with nothing before them."""

    name = "tokens"
    encoding = "bytes"
    stored: np.dtype[np.signedinteger] = np.dtype("<i8")

    def head(self, length: int) -> bytes:
        """What stands before so many ids."""
        return b""

    def ids_in(self, value: memoryview) -> int:
        """How many ids a sound value holds."""
        return len(value) // self.stored.itemsize

    def encode(self, rows: Rows) -> EncodedSamples:
        """The ids are widened only as they are written, since they then take up to four times the room."""
        return EncodedSamples(self.most_bytes(rows.lengths), partial(self._widened, rows))

    def _widened(self, rows: Rows) -> Bytes:
        if rows.width is None:
            ids = rows.columns[IDS].astype(self.stored)
            extents = pairwise(rows.offsets.tolist())
            return _samples_of(self.head(stop - start) + ids[start:stop].data for start, stop in extents)
        head = self.head(rows.width)
        value_bytes = len(head) + rows.width * self.stored.itemsize
        before = np.frombuffer(_SIZE.pack(value_bytes) + head, np.uint8)
        samples = np.empty((len(rows), _SIZE.size + value_bytes), np.uint8)
        samples[:, : len(before)] = before
        samples[:, len(before) :].view(self.stored)[:] = rows.matrix(IDS)
        return samples.reshape(-1).data

    def decode_value(self, value: memoryview) -> dict[str, Array]:
        length = self.ids_in(value)
        head_bytes = len(value) - length * self.stored.itemsize
        if not length or value[:head_bytes] != self.head(length):
            raise BadData(f"a sample's tokens are not a flat array of {self.stored.name}")
        self.check_length(length)
        stored = np.frombuffer(value, self.stored, offset=head_bytes)
        ids = stored.astype(self.layout.dtype)
        if (ids != stored).any():
            raise BadData(f"it holds the id {stored[ids != stored][0]}, which the tokenizer does not have")
        return {IDS: ids}

    def most_value_bytes(self, lengths: Array) -> Array:
        return lengths * self.stored.itemsize


class TokenArray(TokenBytes):
    """The ids as int32, after a byte that says "one axis, whose length takes 2**k bytes", and that length."""

    encoding = "ndarray:int32"
    stored = np.dtype("<i4")
    _ONE_AXIS = 1 << 2

    def head(self, length: int) -> bytes:
        k = (length >= 2**8) + (length >= 2**16)
        return bytes([self._ONE_AXIS | k]) + length.to_bytes(2**k, "little")

    def ids_in(self, value: memoryview) -> int:
        k = value[0] & 0b11 if value else 0
        return max(len(value) - 1 - (1 << k), 0) // self.stored.itemsize

    def most_value_bytes(self, lengths: Array) -> Array:
        head_bytes = np.select([lengths < 2**8, lengths < 2**16], [2, 3], 5)
        return np.asarray(head_bytes + super().most_value_bytes(lengths))


class TurnsColumn(Column):
    name = "turns"
    encoding = "json"

    def encode(self, rows: Rows) -> EncodedSamples:
        return EncodedSamples.of_values(encode_turns(rows))

    def decode_value(self, value: memoryview) -> dict[str, Array]:
        return decode_turns(value, self.layout)

    def most_value_bytes(self, lengths: Array) -> Array:
        return most_turn_bytes(lengths, self.layout)


class TextColumn(Column):
    """A row is UTF-8 bytes, or code points where samples are cut by characters."""

    name = "text"
    encoding = "str"

    def encode(self, rows: Rows) -> EncodedSamples:
        extents = pairwise(rows.offsets.tolist())
        if self.layout.unit == "bytes":
            utf8 = rows.columns[IDS].tobytes()
            return EncodedSamples.of_values([utf8[start:stop] for start, stop in extents])
        text = rows.columns[IDS].astype("<u4", copy=False).tobytes().decode("utf-32-le")
        return EncodedSamples.of_values([text[start:stop].encode() for start, stop in extents])

    def decode_value(self, value: memoryview) -> dict[str, Array]:
        try:
            self.check_length(len(str(value, "utf-8")))
        except UnicodeDecodeError:
            raise BadData("a sample is not UTF-8") from None
        return {IDS: np.frombuffer(value, np.uint8)}

    def most_value_bytes(self, lengths: Array) -> Array:
        return lengths * self.layout.token_bytes


class DocumentColumns(TextColumn):
    """The text, and a column for each of the layout's fields. Those are JSON, since no other encoding has a null."""

    _ROOM_PER_FIELD = 24
    """For its size, and for its place in the shard's settings."""

    @property
    def encodings(self) -> dict[str, str]:
        return super().encodings | dict.fromkeys(self.layout.field_types, "json")

    def encode(self, rows: Rows) -> EncodedSamples:
        samples = []
        for text, fields in texts_and_fields(rows):
            values = [text, *map(to_json, from_json(fields).values())]
            samples.append(b"".join([*map(_SIZE.pack, map(len, values)), *values]))
        return EncodedSamples(np.array(list(map(len, samples)), np.int64), partial(bytes.join, b"", samples))

    def decode_sample(self, sample: memoryview) -> dict[str, Array]:
        text, *values = mds_values(sample, len(self.encodings))
        try:
            fields = dict(zip(self.layout.field_types, map(from_json, values)))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise BadData("a field is not JSON") from None
        return text_rows([(self.decode_value(text)[IDS].tobytes(), to_json(fields))]).columns

    def most_value_bytes(self, lengths: Array) -> Array:
        room = (self.layout.field_bytes or 0) + self._ROOM_PER_FIELD * len(self.layout.field_types)
        return np.asarray(lengths + room)


class RecordColumn(TextColumn):
    """A record of a raw split, whole."""

    name = "record"
    encoding = "json"

    def decode_value(self, value: memoryview) -> dict[str, Array]:
        try:
            msgspec.json.decode(value, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError):
            raise BadData("a record is not JSON") from None
        return super().decode_value(value)


# The options allow masks only for fine-tuning, with one example a sample, and allow no pairs.
_COLUMNS: dict[SampleKind, type[Column]] = {MASKED_TOKENS: TurnsColumn, TEXTS: TextColumn, RECORDS: RecordColumn}


def column_of(layout: Layout) -> Column:
    if layout.fields:
        return DocumentColumns(layout)
    of_tokens = TokenBytes if layout.format == "mds-bytes" else TokenArray
    return _COLUMNS.get(layout.kind, of_tokens)(layout)


# An example as llm-foundry's turns, in JSON with the spacing of `json.dumps`.
#
# A turn is a run of masked tokens, `input_ids`, and the run of trained ones after it, `labels`. llm-foundry fails on a
# last turn without labels. So the masked tokens that end an example go in its last turn's `trailing_ids`, which
# llm-foundry does not read. No trained token follows them, so they cannot change the loss.


_TURN = b'{"input_ids": [%b], "labels": [%b]%b}'
_TRAILING = b', "trailing_ids": [%b]'
_COMMA = b", "


class _Turn(msgspec.Struct, forbid_unknown_fields=True):
    input_ids: list[int]
    labels: Annotated[list[int], msgspec.Meta(min_length=1)]
    trailing_ids: list[int] = []


_DECODER = msgspec.json.Decoder(Annotated[list[_Turn], msgspec.Meta(min_length=1)])


def encode_turns(rows: Rows) -> list[bytes]:
    """Each row's turns. Every row has a trained token, since routing drops the examples that have none.

    >>> encode_turns(Rows({IDS: np.array([7, 8, 9, 10]), MASK: np.array([0, 1, 1, 0])}, lengths=np.array([4])))
    [b'[{"input_ids": [7], "labels": [8, 9], "trailing_ids": [10]}]']
    """
    text, places = _spell(rows.columns[IDS])

    def ids_between(start: int, stop: int) -> bytes:
        return text[start : stop - len(_COMMA)] if start < stop else b""

    starts, stops = _trained_runs(rows)
    runs_of_rows = np.diff(np.searchsorted(starts, rows.offsets)).tolist()
    runs = zip(places[starts].tolist(), places[stops].tolist())
    values = []
    done = 0
    for count, end in zip(runs_of_rows, places[rows.offsets[1:]].tolist()):
        turns = []
        for number, (start, stop) in zip(range(1, count + 1), runs):
            trailing = _TRAILING % ids_between(stop, end) if number == count and stop < end else b""
            turns.append(_TURN % (ids_between(done, start), ids_between(start, stop), trailing))
            done = stop
        values.append(b"[%b]" % _COMMA.join(turns))
        done = end
    return values


def decode_turns(value: memoryview, layout: Layout) -> dict[str, Array]:
    """The columns of the row whose turns these are."""
    try:
        turns = _DECODER.decode(value)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadData(f"a sample's turns are not as llm-foundry needs them ({error})") from None
    if any(turn.trailing_ids for turn in turns[:-1]):
        raise BadData("a turn that is not the last has trailing_ids")
    runs = [run for turn in turns for run in (turn.input_ids, turn.labels, turn.trailing_ids)]
    ids = list(chain.from_iterable(runs))
    for id in (min(ids), max(ids)):
        if not 0 <= id <= np.iinfo(layout.dtype).max:
            raise BadData(f"it holds the id {id}, which the tokenizer does not have")
    is_trained = np.array([0, 1, 0] * len(turns), np.uint8)
    return {
        IDS: np.array(ids, layout.dtype),
        SEGMENTS: np.ones(len(ids), layout.columns[SEGMENTS]),
        MASK: np.repeat(is_trained, list(map(len, runs))),
    }


def most_turn_bytes(lengths: Array, layout: Layout) -> Array:
    """The size of rows whose ids all have the most digits, and in which every other token is trained."""
    digits = len(str(np.iinfo(layout.dtype).max))
    turn_bytes = len(_TURN % (b"", b"", b"") + _COMMA)
    return np.asarray(lengths * (digits + len(_COMMA)) + (lengths + 1) // 2 * turn_bytes + len(_TRAILING))


def _trained_runs(rows: Rows) -> tuple[Array, Array]:
    """Where each run of trained tokens starts and stops. None goes on from one row into the next."""
    is_trained = rows.columns[MASK] != 0
    is_edge = np.ones(rows.tokens + 1, bool)
    is_edge[1:-1] = is_trained[1:] != is_trained[:-1]
    is_edge[rows.offsets] = True
    edges = np.flatnonzero(is_edge)
    trained = np.flatnonzero(is_trained[edges[:-1]])
    return edges[trained], edges[trained + 1]


def _spell(ids: Array) -> tuple[bytes, Array]:
    """The ids in decimal, each followed by a comma; and where each starts in that text, and then the end."""
    spellings, widths = _spellings(int(ids.max()).bit_length())
    return spellings.take(ids).tobytes().translate(None, b"\0"), offsets_of(widths.take(ids))


@cache
def _spellings(bits: int) -> tuple[Array, Array]:
    """For each id of up to so many bits: its text, filled up with zero bytes, and that text's length."""
    texts = [b"%d%b" % (id, _COMMA) for id in range(1 << bits)]
    return np.array(texts), np.array(list(map(len, texts)), np.int64)
