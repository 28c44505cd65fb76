"""The expressions of --where and --repeat: Jinja's, evaluated in its sandbox for one document."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes
from jinja2.environment import TemplateExpression
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wdsbuild.curate.operands import Absent, is_absent, operand
from wdsbuild.errors import BadData, UsageError, first_line, masked, redact
from wdsbuild.read.mappers import child

Result = TypeVar("Result")

_RECORD = "_"
"""The record itself, for a field whose name is no identifier: _["quality score"]."""
_NULL = "null"
_EXAMPLES = {"--where": """'score >= 0.3 and lang in ["en", "de"]'""", "--repeat": "'3 if score > 0.9 else 0.5'"}
_BARE_FRACTION = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|(?<![\w.)\]"'])(?=\.\d)""", re.DOTALL)
"""A quoted text, or the place before a number such as .5, which Python reads and Jinja does not."""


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


class Term:
    """A node of an expression's syntax tree, as a function of the names that it uses."""

    def __init__(self, node: nodes.Expr, flag: str = "--where") -> None:
        self.node = node
        self._paths = sorted(dict.fromkeys(_paths(node, flag)), key=len)
        self.names = tuple(dict.fromkeys(map(_name, _paths(node, flag))))
        """The fields or attributes, as dotted paths."""
        self.bracketed = {path[1] for path in self._paths if path[0] == _RECORD and len(path) == 2}
        """Those of them that are written as _["name"]."""
        self.used_as_text = {_name(path) for path in _text_paths(node, flag)}
        """Those that it compares with a quoted text, or passes to `len` or a method."""
        template = nodes.Template([nodes.Assign(nodes.Name("result", "store"), node, lineno=1)], lineno=1)
        self._compiled = TemplateExpression(_ENVIRONMENT.from_string(template), undefined_to_none=False)

    @property
    def is_name(self) -> bool:
        return bool(self.names and _keys(self.node))

    def __call__(self, values: Mapping[str, object]) -> object:
        """Its value, given that of each name. A name that is left out is null."""
        variables: dict[str, Any] = {}
        for path in self._paths:
            parent = variables
            for key in path[:-1]:
                parent = parent.setdefault(key, _Parent())
                if not isinstance(parent, _Parent):  # The expression uses this whole object too.
                    break
            else:
                parent[path[-1]] = operand(values.get(_name(path)))
        return self._compiled(variables)


class _Parent(dict[str, object]):
    """Stands for `meta` in meta.score."""


class Expression:
    """The text of an expression, checked. `flag` is the option that it was given to."""

    def __init__(self, text: str, flag: str = "--where") -> None:
        self.text = text
        self.flag = flag
        self.cause = f"{flag} {masked(text)}"
        """The detail of a document that it drops."""
        try:
            self.names = self.term.names
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"{flag} {redact(text)!r:.200} is no expression: {first_line(error)}. "
                f"Write it as in Python, such as {_EXAMPLES[flag]}."
            ) from None

    @property
    def term(self) -> Term:
        return _parsed(self.text, self.flag)

    def evaluate(self, values: Mapping[str, object], convert: Callable[[object], Result]) -> Result:
        """`convert` of its value, given that of each name. Raises BadData if it has none."""
        try:
            return convert(self.term(values))
        except jinja2.UndefinedError:
            return convert(Absent())
        except BadData:
            raise
        except Exception as error:  # An expression may raise anything.
            raise BadData(f"{self.cause} cannot be evaluated: {first_line(error)}") from None


@cache
def _parsed(text: str, flag: str) -> Term:
    """Each process compiles its own, since compiled code cannot be pickled."""
    text = _BARE_FRACTION.sub(lambda match: match[1] or "0", text)
    _ENVIRONMENT.compile_expression(text)  # Refuses anything after the expression.
    return Term(Parser(_ENVIRONMENT, text, state="variable").parse_expression(), flag)


def _name(path: tuple[str, ...]) -> str:
    return ".".join(path[1:] if path[0] == _RECORD else path)


def _value(record: object, key: str) -> object:
    try:
        return operand(child(record, key))
    except KeyError:
        return Absent()


def _paths(node: nodes.Node, flag: str) -> Iterator[tuple[str, ...]]:
    """The keys that lead to each field that an expression uses."""
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        children[0] = node.node.node  # The last name is a method's.
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name):
        if (name := node.node.name) != "len":
            raise UsageError(f"{flag} has no function {name}. {_in_place_of(name)}")
        del children[0]
    elif keys := _keys(node):
        if keys == [_RECORD]:
            raise UsageError(f'In {flag}, {_RECORD} needs the name of a field, as in {_RECORD}["quality score"].')
        if keys != [_NULL]:
            yield tuple(keys)
        return
    for inner in children:
        yield from _paths(inner, flag)


def _in_place_of(function: str) -> str:
    if function in ("min", "max"):
        return f"Write a condition: score if score {'<' if function == 'min' else '>'} 2 else 2"
    if function in _ENVIRONMENT.filters:
        return f"Use a method, or a filter of Jinja's: score|{function}"
    return "Compute the value in a --transform, or use a method or a filter of Jinja's."


def _text_paths(node: nodes.Node, flag: str) -> Iterator[tuple[str, ...]]:
    if isinstance(node, nodes.Call) or (isinstance(node, nodes.Compare) and _has_text(node)):
        yield from _paths(node, flag)
    else:
        for inner in node.iter_child_nodes():
            yield from _text_paths(inner, flag)


def _has_text(node: nodes.Node) -> bool:
    """Whether a quoted text is among its operands. The key in _["score"] is none."""
    if isinstance(node, nodes.Const):
        return isinstance(node.value, str)
    return not _keys(node) and any(map(_has_text, node.iter_child_nodes()))


def _keys(node: nodes.Node) -> list[str] | None:
    """The keys of a chain such as meta.source["id"]. None for any other node."""
    match node:
        case nodes.Name():
            return [node.name]
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            keys = _keys(node.node)
            return keys and [*keys, key]
    return None
