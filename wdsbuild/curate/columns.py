"""An expression's value for many documents at once, given a column for each of its names.

The result is that of evaluating it for each document. NumPy does plain comparisons and arithmetic, with NaN for null.
Jinja does any other part, once for each distinct value. If a part fails, Jinja does the whole expression.
"""

import operator
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from jinja2 import nodes

from wdsbuild.curate.expression import Expression, Term
from wdsbuild.curate.operands import Absent, CoercingStr
from wdsbuild.errors import BadData, UsageError, listing
from wdsbuild.read.attributes import NUMBER, TEXT, Attribute
from wdsbuild.read.mappers import fold
from wdsbuild.rows import Array

Columns = Mapping[str, Array | Attribute]
"""By name, a value for each document. None and NaN are null."""

_EXACT = 2**53
"""Below this, a float holds every integer."""
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}
_PLAIN_TYPES = {int, float, bool, type(None)}


class Evaluated(NamedTuple):
    values: Array
    faults: dict[int, BadData]
    """By index, why a document has no value. Its entry in `values` is 0."""


def holds(expression: Expression, columns: Columns, count: int) -> Evaluated:
    """Whether the expression holds for each of `count` documents.

    >>> holds(Expression("score > 0.5"), {"score": np.array([0.9, None, 0.1])}, 3).values.tolist()
    [True, False, False]
    """
    return _evaluate(expression, _Rows(columns, count), _Rows.truths, bool, bool)


def numbers(expression: Expression, columns: Columns, count: int) -> Evaluated:
    """The expression's value for each of `count` documents, as floats. Null is NaN, and text is a fault."""
    return _evaluate(expression, _Rows(columns, count), _Rows.numbers, partial(_as_number, expression), float)


def _as_number(expression: Expression, value: Any) -> float:
    if isinstance(value, CoercingStr):
        value = value + 0
    if value is None or isinstance(value, Absent):
        return np.nan
    if not isinstance(value, int | float):
        raise BadData(f"{expression.cause} gives a {type(value).__name__}, and no number")
    return float(value)


def _evaluate(
    expression: Expression,
    rows: "_Rows",
    vectorized: Callable[["_Rows", nodes.Expr], Array],
    convert: Callable[[object], object],
    dtype: type,
) -> Evaluated:
    try:
        with np.errstate(all="raise"):
            return Evaluated(vectorized(rows, expression.term.node), {})
    except Exception:  # A part may raise anything. Below, each document gets its own value or fault.
        pass

    def value_or_fault(values: Mapping[str, object]) -> object:
        try:
            return expression.evaluate(values, convert)
        except BadData as fault:
            return BadData(str(fault))  # Without a traceback, which would take much memory.

    results = rows.map_distinct(expression.names, value_or_fault)
    faults = {index: result for index, result in enumerate(results) if isinstance(result, BadData)}
    return Evaluated(np.array([0 if index in faults else one for index, one in enumerate(results)], dtype), faults)


class _NotPlain(Exception):
    """A value that a float cannot stand for."""


_term = lru_cache(1024)(Term)


class _Rows:
    """Some documents, for which it evaluates the nodes of an expression."""

    def __init__(self, columns: Columns, count: int) -> None:
        self._columns = {name: _as_array(column) for name, column in columns.items()}
        self._count = count

    def truths(self, node: nodes.Expr) -> Array:
        match node:
            case nodes.Not():
                return ~self.truths(node.node)
            case nodes.And() | nodes.Or():
                truths = self.truths(node.left)
                undecided = truths.copy() if isinstance(node, nodes.And) else ~truths
                truths[undecided] = self._only(undecided).truths(node.right)
                return truths
        try:
            values = self._plain(node)
        except _NotPlain:
            term = _term(node)
            return np.array(self.map_distinct(term.names, lambda values: bool(term(values))), bool)
        return np.asarray((values != 0) & ~np.isnan(values))

    def numbers(self, node: nodes.Expr) -> Array:
        try:
            return self._plain(node)
        except _NotPlain:
            term = _term(node)
            return np.array(self.map_distinct(term.names, lambda values: _as_float(term(values))), float)

    def map_distinct(self, names: tuple[str, ...], function: Callable[[Mapping[str, object]], object]) -> list[object]:
        """`function` of each document's values of `names`. It is called once for each distinct combination."""
        once = lru_cache(None, typed=True)(lambda *values: function(dict(zip(names, values))))
        if not names:
            return [once() for _ in range(self._count)]
        return list(map(once, *(self._columns[name].tolist() for name in names)))

    def _plain(self, node: nodes.Expr) -> Array:
        """Raises _NotPlain unless NumPy can do this node."""
        match node:
            case nodes.Const(value=int() | float()):
                return np.full(self._count, _as_float(node.value))
            case nodes.Neg():
                return -self._plain(node.node)
            case nodes.Add() | nodes.Sub() | nodes.Mul() | nodes.Div():
                return _exact(_OPERATORS[node.operator](self.numbers(node.left), self.numbers(node.right)))
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne" as op, expr=nodes.Const(value=None))]):
                return np.asarray(np.isnan(self._plain(node.expr)) == (op == "eq"), float)
            case nodes.Filter(node=nodes.Expr() as given, name="default" | "d", args=[otherwise], kwargs=[]):
                values = self._plain(given)
                return np.where(np.isnan(values), self._plain(otherwise), values)
            case nodes.Compare() if all(step.op in _OPERATORS for step in node.ops):
                sides = [self._plain(side) for side in (node.expr, *(step.expr for step in node.ops))]
                steps = [_OPERATORS[step.op](left, right) for step, left, right in zip(node.ops, sides, sides[1:])]
                return np.asarray(np.all(steps, axis=0), float)
            case nodes.Test(name="none" | "undefined" | "defined", args=[], kwargs=[]):
                return np.asarray(np.isnan(self._plain(node.node)) != (node.name == "defined"), float)
            case nodes.CondExpr(expr2=nodes.Expr() as otherwise):
                chosen = self.truths(node.test)
                values = np.empty(self._count)
                values[chosen] = self._only(chosen).numbers(node.expr1)
                values[~chosen] = self._only(~chosen).numbers(otherwise)
                return values
        term = _term(node)
        if not term.is_name:
            raise _NotPlain
        column = self._columns[term.names[0]]
        if column.dtype.kind not in "biuf" and not set(map(type, column.tolist())) <= _PLAIN_TYPES:
            raise _NotPlain
        return _exact(column.astype(float))

    def _only(self, chosen: Array) -> "_Rows":
        return _Rows({name: column[chosen] for name, column in self._columns.items()}, int(chosen.sum()))


def _as_array(column: Array | Attribute) -> Array:
    if not isinstance(column, Attribute):
        return column
    if column.type == TEXT:
        return np.asarray(np.array([*column.texts, None], object)[column.values])
    if column.is_valid.all():
        return column.values
    return np.where(column.is_valid, column.values, np.array(np.nan if column.type == NUMBER else None))


def _exact(values: Array) -> Array:
    if (np.abs(values) >= _EXACT).any():
        raise _NotPlain
    return values


def _as_float(value: object) -> float:
    if isinstance(value, Absent):
        return np.nan
    if not (isinstance(value, int | float) and abs(value) < _EXACT):
        raise _NotPlain
    return float(value)


_REMEDIES = {
    "text": "It has no text. Use bytes for the length, or test the text in a --where as it is read.",
    "bytes": "An older release made it. Use tokens, or make it again from the text.",
}
"""For the names that --keep is no remedy for."""


def attributes_for(names: Sequence[str], attributes: Collection[str], flag: str, owner: str) -> dict[str, str]:
    """For each name that `flag` uses, which of `attributes` it means. As with fields, the case may differ.

    `owner` is what has them, as in "The store web". A name that it lacks raises UsageError.
    """
    meant = {}
    for name in names:
        close = [name] if name in attributes else [own for own in attributes if fold(own) == fold(name)]
        if len(close) != 1:
            remedy = _REMEDIES.get(name, f"Mend the name, or read the text again with --keep {shlex.quote(name)}.")
            raise UsageError(
                f'{owner} has no attribute "{name}", which {flag} uses (it has: {listing(sorted(attributes), 30)}). '
                f"{remedy}"
            )
        meant[name] = close[0]
    return meant
