"""A record's text without its system prompt, tools and template. --near-dedup and --decontaminate compare this."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from wdsbuild.encode.tokenizing.tokenizer import without_surrogates

_SYSTEM_ROLES = ("system", "developer")


def text_of_turns(messages: Iterable[Mapping[str, Any]]) -> str:
    """The reasoning, content and calls of each turn that is no system prompt."""
    values: list[object] = []
    for message in messages:
        if message["role"] not in _SYSTEM_ROLES:
            values += message.get("reasoning_content"), message["content"]
            for call in message.get("tool_calls", ()):
                values += call["function"]["name"], call["function"]["arguments"]
    return text_of_values(values)


def text_of_values(values: Iterable[object]) -> str:
    """A line for each key, string and number in `values`. Text that is JSON is parsed, which undoes its escapes."""
    lines = []
    pending = list(values)[::-1]
    while pending:
        value = _parsed(pending.pop())
        if isinstance(value, Mapping):
            pending += [part for item in value.items() if item[1] is not None for part in item][::-1]
        elif isinstance(value, list | tuple):
            pending += value[::-1]
        elif value is not None and value != "":
            lines.append(str(value))
    return without_surrogates("\n".join(lines))


def _parsed(value: object) -> object:
    """The object, list or string that `value` spells as JSON, if it does."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_int=str, parse_float=str) or value
    return value
