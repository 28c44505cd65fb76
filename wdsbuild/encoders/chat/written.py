"""Lists and objects that are written out as text, as in a cell of a CSV file."""

import ast
import json
import re
from contextlib import suppress

from wdsbuild.errors import BadData
from wdsbuild.inputs.picking import Struct

_END_OF_ITEM = re.compile(
    r"""(?P<item>'[^'\\]*(?:\\.[^'\\]*)*'?|"[^"\\]*(?:\\.[^"\\]*)*"?|[\]})]|\.\.\.)"""
    r"""(?P<gap>\s+(?=['"\[{]|array\(|\.\.\.))?"""
)
"""A string or a closing bracket, and the space that NumPy leaves between two items in place of a comma."""
_NUMPY_DIGITS = 8


def parsed(value: object, what: str) -> object:
    """`value`, parsed if it is text. Many exports write JSON, and pandas and `datasets` Python's or NumPy's repr.

    >>> parsed("[{'ids': array([1, 2])} {'ids': nan}]", "messages")
    [{'ids': [1, 2]}, {'ids': None}]
    """
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if value.startswith(("[", "{")):
            source = _END_OF_ITEM.sub(lambda end: end["item"] + ("," if end["gap"] else ""), value)
            tree = ast.parse(source, mode="eval").body
            nodes = list(ast.walk(tree))
            is_numpy = source != value or any(isinstance(node, ast.Call) for node in nodes)
            if is_numpy and any(map(_has_lost_items, nodes)):
                raise BadData(
                    f"{what} was shortened or rounded when NumPy wrote it as text. "
                    "Save the original data as JSON Lines or Parquet"
                )
            return _value_of(tree, Struct if is_numpy else dict)
    raise BadData(f"{what} is text that is not JSON: {value!r:.80}. Correct it, or convert it with --transform")


def _has_lost_items(node: ast.AST) -> bool:
    """Whether it is an array with `...` for some items, or with a number that has all the digits that NumPy prints."""
    if not isinstance(node, ast.List):
        return False
    unsigned = (item.operand if isinstance(item, ast.UnaryOp) else item for item in node.elts)
    values = [item.value for item in unsigned if isinstance(item, ast.Constant)]
    decimals = (repr(value).partition("e")[0].partition(".")[2] for value in values if isinstance(value, float))
    return ... in values or any(len(digits) >= _NUMPY_DIGITS for digits in decimals)


def _value_of(node: ast.expr | None, struct: type[dict[object, object]]) -> object:
    """The value of a literal. Objects in NumPy's arrays were Arrow structs, so `struct` is the type to give them."""
    match node:
        case ast.Dict(keys, values):
            return struct((_value_of(key, struct), _value_of(value, struct)) for key, value in zip(keys, values))
        case ast.List(items) | ast.Tuple(items):
            return [_value_of(item, struct) for item in items]
        case ast.Call(ast.Name("array"), [items]):
            return _value_of(items, struct)
        case ast.Name("nan"):
            return None
        case ast.Constant(str() | bytes() | int() | float() | None) | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not a literal")
