"""--where: an expression of Jinja's, evaluated in its sandbox on each record."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

import jinja2
from jinja2 import nodes
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wdsbuild.curation.operands import Absent, is_absent, operand
from wdsbuild.documents import FILTERED, Skip
from wdsbuild.errors import BadData, UsageError, first_line, masked, redact
from wdsbuild.inputs.batch import Batch, Step
from wdsbuild.inputs.picking import as_fields, child

_RECORD = "_"
"""The record itself, for a field whose name is no identifier: _["quality score"]."""
_NULL = "null"
_EXAMPLE = """'score >= 0.3 and lang in ["en", "de"]'"""


class _Environment(ImmutableSandboxedEnvironment):
    """Looks a field up as --text-key does. A field wins over a method of the same name, such as `items`."""

    def __init__(self) -> None:
        super().__init__(undefined=Absent)
        self.globals = {_NULL: None, "len": len}
        del self.filters["random"]
        self.tests |= {"none": is_absent, "undefined": is_absent, "defined": lambda value: not is_absent(value)}
        self.filters["default"] = self.filters["d"] = lambda value, other="": other if is_absent(value) else value

    def getattr(self, obj: object, attribute: str) -> object:
        try:
            return operand(child(obj, attribute))
        except KeyError:
            return super().getattr(obj, attribute)

    def getitem(self, obj: object, argument: object) -> object:
        if isinstance(obj, Mapping) and isinstance(argument, str):
            return _value(obj, argument)
        return operand(super().getitem(obj, argument))


_ENVIRONMENT = _Environment()


class Where(Step):
    on_records = True

    def __init__(self, expression: str, text_key: str) -> None:
        self.expression = expression
        self._text_key = text_key
        try:
            _compiled(expression)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"--where {redact(expression)!r:.200} is no expression: {first_line(error)}. "
                f"Write it as in Python, such as {_EXAMPLE}."
            ) from None
        tree = Parser(_ENVIRONMENT, expression, state="variable").parse_expression()
        paths = list(_paths(tree))
        self.fields = tuple(dict.fromkeys(".".join(path[1:] if path[0] == _RECORD else path) for path in paths))
        self._variables = {path[0] for path in paths}
        self._cause = f"--where {masked(expression)}"

    @property
    def fingerprint(self) -> str:
        return self._cause

    def __call__(self, batch: Batch, /) -> Batch:
        batch, _ = batch.apply(self._check)
        return batch

    def _check(self, record: object) -> None:
        record = as_fields(record, self._text_key)
        variables = {name: record if name == _RECORD else _value(record, name) for name in self._variables}
        try:
            holds = bool(_compiled(self.expression)(variables))
        except jinja2.UndefinedError:
            holds = False
        except BadData:
            raise
        except Exception as error:  # An expression may raise anything.
            raise BadData(f"{self._cause} cannot be evaluated: {first_line(error)}") from None
        if not holds:
            raise Skip(FILTERED, self._cause)


@cache
def _compiled(expression: str) -> Callable[[Mapping[str, object]], object]:
    return _ENVIRONMENT.compile_expression(expression)


def _value(record: object, key: str) -> object:
    try:
        return operand(child(record, key))
    except KeyError:
        return Absent()


def _paths(node: nodes.Node) -> Iterator[list[str]]:
    """The keys that lead to each field that an expression uses."""
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        children[0] = node.node.node  # The last name is a method's.
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name):
        if (name := node.node.name) != "len":
            raise UsageError(f"--where has no function {name}. Use a method, or a filter of Jinja's: score|{name}")
        del children[0]
    elif keys := _keys(node):
        if keys == [_RECORD]:
            raise UsageError(f'In --where, {_RECORD} needs the name of a field, as in {_RECORD}["quality score"].')
        if keys != [_NULL]:
            yield keys
        return
    for inner in children:
        yield from _paths(inner)


def _keys(node: nodes.Node) -> list[str] | None:
    """The keys of a chain such as meta.source["id"]. None for any other node."""
    match node:
        case nodes.Name():
            return [node.name]
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            keys = _keys(node.node)
            return keys and [*keys, key]
    return None
