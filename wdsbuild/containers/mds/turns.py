"""An example as llm-foundry's turns, in JSON with the spacing of `json.dumps`.

A turn is a run of masked tokens, `input_ids`, and the run of trained ones after it, `labels`. llm-foundry fails on a
last turn without labels. So the masked tokens that end an example go in its last turn's `trailing_ids`, which
llm-foundry does not read. No trained token follows them, so they cannot change the loss.
"""

from functools import cache
from itertools import chain
from typing import Annotated

import msgspec
import numpy as np

from wdsbuild.containers.layout import Layout
from wdsbuild.errors import BadData
from wdsbuild.rows import IDS, MASK, SEGMENTS, Array, Rows, offsets_of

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
