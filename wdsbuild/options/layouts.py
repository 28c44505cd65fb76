"""The fields of the records that --chat reads, and the values of --field and --template-var."""

import json
import re
from collections.abc import Mapping

from wdsbuild.options import values

LAYOUT_FIELDS = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("instruction", "prompt", "question"),
    "input": ("input", "context"),
    "completion": ("completion", "output", "response", "answer"),
    "history": ("history",),
    "system": ("system", "system_prompt", "system_instruction", "systeminstruction"),
    "tools": ("tools", "functions"),
    "chosen": ("chosen", "chosen_response", "chosen_messages", "preferred_output"),
    "rejected": ("rejected", "rejected_response", "rejected_messages", "non_preferred_output"),
    "chat_template_kwargs": ("chat_template_kwargs",),
    "role": ("role",),
    "content": ("content",),
}
"""For each meaning, the names that it goes by, in lower case. The first that a record has is read."""

RESERVED_VARIABLES = ("messages", "tools", "add_generation_prompt")

_PYTHON_WORDS = {"true": True, "false": False, "none": None}


def meaning_of(name: str) -> str:
    for meaning, names in LAYOUT_FIELDS.items():
        if name in names:
            return meaning
    raise ValueError(f"NAME=KEY, where NAME is one of {', '.join(LAYOUT_FIELDS)}")


def moved_fields(value: object) -> dict[str, str]:
    """`NAME=KEY`, a list of those, or a mapping."""
    moved = {(str(name).strip(), values.text(key).strip()) for name, key in values.pairs(value, "NAME=KEY")}
    if len({meaning_of(name) for name, _ in moved}) < len(moved) or not all(key for _, key in moved):
        raise ValueError("NAME=KEY, with one KEY for each NAME")
    return dict(sorted(moved))


def template_variables(value: object) -> dict[str, object]:
    """`NAME=JSON`, a list of those, or a mapping of names to the values themselves."""
    variables = {}
    for name, given in values.pairs(value, "NAME=JSON"):
        if not str(name).isidentifier() or name in RESERVED_VARIABLES:
            raise ValueError(f"NAME=JSON, where NAME is a variable other than {', '.join(RESERVED_VARIABLES)}")
        try:
            own = given if isinstance(value, Mapping) else _typed_value(values.text(given))
            variables[str(name)] = json.loads(json.dumps(own, allow_nan=False, ensure_ascii=False).encode())
        except (TypeError, ValueError, RecursionError):
            raise ValueError("NAME=JSON, such as enable_thinking=false") from None
    return dict(sorted(variables.items()))


def _typed_value(text: str) -> object:
    """JSON. A shell takes the quotes off a string, so text that does not start as JSON does is a string too."""
    try:
        return json.loads(text)
    except ValueError:
        if re.match(r"\s*[\[{\"']", text):
            raise
        return _PYTHON_WORDS.get(text.strip().lower(), text)
