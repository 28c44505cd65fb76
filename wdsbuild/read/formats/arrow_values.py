"""Making Arrow rows into the records that the same data would be as JSON.

pyarrow gives the text of an `arrow.json` value, and a list of pairs for a map. A struct's nulls stay, but it is
marked as a Struct, so that they can be told from the nulls of JSON. A narrow float becomes the shortest decimal
that rounds to it, so that a score of 0.7 is not 0.699999988.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from wdsbuild.read.formats.arrow_batches import is_json
from wdsbuild.read.mappers import Struct

Decoder = Callable[[Any], object]
"""Takes what pyarrow gives for a value. The Arrow type decides whether that is a str, a list or a dict."""


def row_decoder(fields: Iterable[pa.Field]) -> Decoder | None:
    """What to apply to a row of `to_pylist`, given a schema or a struct type. None if it is right as it is."""
    decoders = {field.name: decoder for field in fields if (decoder := _decoder(field.type))}
    if not decoders:
        return None
    return lambda row: row | {name: _apply(decoder, row[name]) for name, decoder in decoders.items()}


def plain_column(column: pa.Array) -> list[object] | None:
    """The values of a column of numbers, truth values or valid strings. None for any other."""
    type_ = column.type
    is_number = pa.types.is_integer(type_) or pa.types.is_floating(type_)
    if not (is_number or type_ in (pa.bool_(), pa.string(), pa.large_string())):
        return None
    try:
        values: list[object] = column.to_pylist()
    except UnicodeError:
        return None
    decoder = _decoder(type_)
    return [_apply(decoder, value) for value in values] if decoder else values


def _decoder(type_: pa.DataType) -> Decoder | None:
    if is_json(type_):
        return json.loads
    if pa.types.is_float32(type_):
        return lambda value: float(str(np.float32(value)))
    if pa.types.is_float16(type_):
        return lambda value: float(value if float(value).is_integer() else str(np.float16(value)))
    if pa.types.is_dictionary(type_):
        return _decoder(type_.value_type)
    if pa.types.is_struct(type_):
        of_fields = row_decoder(type_)
        return lambda struct: _marked(_apply(of_fields, struct))
    if pa.types.is_map(type_):
        of_value = _decoder(type_.item_type)
        return lambda pairs: {key: _apply(of_value, value) for key, value in pairs}
    if type_.num_fields == 1 and pa.types.is_float32(type_.field(0).type):  # All at once: it may be an embedding.
        return lambda items: pa.array(items, pa.float32()).cast(pa.string()).cast(pa.float64()).to_pylist()
    if type_.num_fields == 1 and (of_item := _decoder(type_.field(0).type)):  # Any kind of list.
        return lambda items: [_apply(of_item, item) for item in items]
    return None


def has_json(fields: Iterable[pa.Field]) -> bool:
    """Whether any value is parsed as JSON, and so may get lone surrogates."""
    types = (field.type for field in fields)
    return any(is_json(own) or has_json(map(own.field, range(own.num_fields))) for own in types)


def _marked(struct: Any) -> object:
    return Struct(struct) if None in struct.values() else struct


def _apply(decoder: Decoder | None, value: object) -> object:
    return value if decoder is None or value is None else decoder(value)
