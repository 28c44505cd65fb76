"""One turn of any known layout, as the message that chat templates take."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from wdsbuild.errors import BadData, listing
from wdsbuild.inputs.picking import Struct

JsonObject = dict[str, Any]
"""A message, tool call or tool. Its values are `Any` because a Jinja template may read any field, of any shape."""

Message = JsonObject

WEIGHT = "weight"
"""The key under which a message says, with 1 or 0, whether it is trained. Without it, its role decides."""
END_OF_REASONING = "</think>"
KEEPS_REASONING = "keeps_reasoning"
"""The key that marks a last answer from which the template is not to cut the reasoning."""
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
"""Templates know an assistant's reasoning by any of these, so a message that has some has it under all."""

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "ai", "function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
_CALLERS = ("function_call", "tool_call")
"""Speakers whose content is a call."""

_WRITTEN_TURNS = re.compile(r"""\[?\{["'](role|from|content|value)["']:""")
_WRITTEN_ROLE = re.compile(f"""["'](role|from)["']: ?["']({"|".join(_ROLES)})["']""")

_FLAGS = (WEIGHT, "loss_weight", "train", "training", "trainable", "loss", "loss_scale", "loss_mask", "step_loss_mask")
_MASKED = "masked"
_SPAN_FLAGS = ("train_detail", "training_detail", "train_details", "training_details")
_ANY_FLAG = frozenset((*_FLAGS, _MASKED, *_SPAN_FLAGS))
_TRUTH = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}

_is_media = lru_cache(1024)(re.compile(r"(input_)?(image|video|audio)s?(_(url|path|file)s?)?").fullmatch)


class Parts(str):
    """Content that came as a list of `texts`. It is their concatenation, unless a template takes such a list."""

    texts: Sequence[str]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        parts = cls("".join(texts))
        parts.texts = texts
        return parts


def message_of(turn: object, keys: Mapping[str, str], train_on: str) -> Message:
    """`keys` may say where a turn has its `role` and its `content`."""
    if type(turn) is dict and len(turn) == 2 and not keys:  # The usual turn, read quickly.
        role = turn.get("role") or turn.get("from")
        content = turn.get("content") or turn.get("value")
        if type(role) is str and type(content) is str and role in _ROLES and role not in _CALLERS:
            return {"role": _ROLES[role], "content": content}

    message = _present(as_object(turn, "a message"))
    speaker = message.pop(keys.get("role", "role"), None) or message.pop("from", None)
    if not isinstance(speaker, str):
        raise BadData(
            f"a message has no role (found: {listing(message)}). It needs role and content, or from and value; "
            "for other names, pass --field role=KEY and --field content=KEY, or use --transform"
        )
    speaker = speaker.strip().lower()
    role = _ROLES.get(speaker, speaker)
    content = message.pop(keys.get("content", "content"), message.pop("value", None))
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if speaker in _CALLERS:
        calls = calls or content
        content = None
    reasonings = [text_of(message[key]) for key in REASONING_KEYS if message.get(key)][:1]
    if content is None and not calls and not reasonings:
        raise BadData(f"a message from {speaker!r} has no content or value (found: {listing(message) or 'no more'})")
    calls = _as_items(parsed(calls, "a tool call")) if calls else []

    _refuse_media(message, content)
    flags = _take_flags(message)
    if role == "tool" and _is_structured_result(content):
        content = json.dumps(without_struct_nulls(content), ensure_ascii=False, default=str)
    elif isinstance(content, list):
        content = _sort_parts(content, reasonings, calls, flags)
    if calls:
        message["tool_calls"] = [_call(call) for call in calls]
    if reasonings or any(key in message for key in REASONING_KEYS):
        message |= dict.fromkeys(REASONING_KEYS, "".join(reasonings))
    if len(set(flags.values())) > 1:
        raise BadData(f"a message is marked both to be trained and not ({listing(flags)}). Only whole turns can be")
    if flags:
        _check_flags(role, flags, train_on)
        message[WEIGHT] = int(all(flags.values()))
    own = {"role": role, "content": text_of(content)}
    return own | {key: value for key, value in message.items() if key not in own}


def has_media(name: object, value: object) -> bool:
    """Whether a field of this name and value holds images, sound or video, or says where they are."""
    is_filled = isinstance(value, str | bytes | list | Mapping) and value and value != "[]"  # CSV's empty list.
    return bool(is_filled and _is_media(str(name)))


def _refuse_media(message: JsonObject, content: object) -> None:
    parts = content if isinstance(content, list) else []
    kinds = (str(part.get("type")) for part in parts if isinstance(part, Mapping))
    for name in (*filter(_is_media, kinds), *(key for key, value in message.items() if has_media(key, value))):
        raise BadData(
            f"a message has {name!r}, but its content must be text. If the text stands alone, "
            "remove the rest with --transform"
        )


def _check_flags(role: str, flags: dict[str, bool], train_on: str) -> None:
    """Refuse flags that --train-on contradicts, or that may not mean what they say."""
    if role == "assistant" and train_on == "all" and not all(flags.values()):
        raise BadData(
            f"an answer is masked by its {listing(flags)}, but --train-on all would train it. "
            "Leave that option out, or remove the flag with --transform"
        )
    if role != "assistant" and train_on == "assistant" and flags.keys() == {WEIGHT} and flags[WEIGHT]:
        raise BadData(
            f"a message from {role!r:.80} has the weight 1, which trains it in some layouts and not in others. Pass "
            "--train-on all, or use --transform to remove that weight or to rename it `train`"
        )


def _is_structured_result(content: object) -> bool:
    """Whether a tool's result is data, as opposed to text or a list of text parts."""
    if isinstance(content, list):
        return not all(isinstance(item, str) or _text_in(item) is not None for item in content)
    return isinstance(content, Mapping)


def _take_flags(message: JsonObject) -> dict[str, bool]:
    """Remove the fields that say whether a message is trained, and return what each says."""
    flags = {}
    for key in [key for key in message if key in _ANY_FLAG]:
        value = message.pop(key)
        if key in _SPAN_FLAGS:
            if value:
                raise BadData(f"{key} marks stretches of a turn, but only whole turns can be trained or masked")
            continue
        truth = _TRUTH.get(str(value).strip().lower())
        if truth is None:
            raise BadData(
                f"a message's {key} is {value!r:.40}, but a turn is either trained or masked. "
                "Make it 0 or 1, as with --transform"
            )
        flags[key] = truth != (key == _MASKED)
    return flags


def _sort_parts(parts: list[object], reasonings: list[str], calls: list[object], flags: dict[str, bool]) -> Parts:
    """The text among a message's parts. Its reasoning, calls and flags are added to the other arguments."""
    texts = []
    for number, given in enumerate(parts, 1):
        part = _present(given) if isinstance(given, Mapping) else {"text": given}
        flags |= {f"{key} of part {number}": truth for key, truth in _take_flags(part).items()}
        kind = part.get("type", "text")
        if kind in ("thinking", "reasoning"):
            reasonings.append(text_of(next((part[key] for key in (kind, "text", "value") if key in part), None)))
        elif kind == "tool_use":
            calls.append({"id": part.get("id"), "name": part.get("name"), "arguments": part.get("input")})
        elif kind == "tool_call":
            calls.append(part.get("value") or part.get(kind) or part)
        elif (text := _text_in(part)) is not None:
            texts.append(text)
        else:
            raise BadData(f"a message's content must be text, or a list of text parts, not {given!r:.80}")
    return Parts.of(texts)


def _text_in(part: object) -> str | None:
    """The text of a part, unless it is of another type, such as an image with its address as the value."""
    if not isinstance(part, Mapping):
        return None
    is_text = str(part.get("type")).endswith("text")
    for key in ("text", "value", "content") if is_text else ("text",):
        if isinstance(text := part.get(key), str):
            return text
    return None


def _call(given: object) -> JsonObject:
    """A tool call whose `name` and `arguments` are under `function`."""
    call = _present(as_object(given, "a tool call"))
    if "function" not in call:
        arguments = call.pop("arguments") if "arguments" in call else call.pop("parameters", None)
        call = {**call, "type": "function", "function": {"name": call.get("name"), "arguments": arguments}}
        call.pop("name", None)
    function = _present(as_object(call["function"], "a tool call"))
    if not isinstance(function.get("name"), str):
        raise BadData("a tool call has no name")
    arguments = function.get("arguments", function.get("parameters", {}))
    return call | {"function": function | {"arguments": without_struct_nulls(arguments)}}


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if isinstance(content, int | float):
        return json.dumps(content)
    if isinstance(content, list):
        texts = [item if isinstance(item, str) else _text_in(item) for item in content]
        if None not in texts:
            return "".join(map(str, texts))
    raise BadData(f"a message's content must be text, or a list of text parts, not {content!r:.80}")


def without_struct_nulls(value: object) -> object:
    """`value` without the null fields of its Arrow structs, which stand for the keys that only other rows have."""
    if isinstance(value, Mapping):
        is_struct = isinstance(value, Struct)
        return {key: without_struct_nulls(item) for key, item in value.items() if item is not None or not is_struct}
    return [without_struct_nulls(item) for item in value] if isinstance(value, list) else value


def parsed(value: object, what: str) -> object:
    """`value`, parsed if it is text. CSV and many exports keep nested values as JSON, and pandas as Python's repr."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if value.startswith(("[{'", "{'")):
            return ast.literal_eval(value)
    raise BadData(f"{what} is text that is not JSON: {value!r:.80}. Save the data as JSON Lines or Parquet")


def looks_like_turns(text: str) -> bool:
    """Whether a text is one or more turns of a known role, written out."""
    return _WRITTEN_TURNS.match(text) is not None and _WRITTEN_ROLE.search(text) is not None


def is_call(turn: object) -> bool:
    """Whether a turn is nothing but a call, in a layout that gives each call a turn of its own."""
    return isinstance(turn, Mapping) and (turn.get("role") or turn.get("from")) in _CALLERS


def as_list(value: object, what: str) -> list[object]:
    if not isinstance(value := parsed(value, what), list):
        raise BadData(f"{what} must be a list, not {value!r:.80}")
    return value


def as_object(value: object, what: str) -> Mapping[str, object]:
    if not isinstance(value := parsed(value, what), Mapping):
        raise BadData(f"{what} must be an object, not {value!r:.80}")
    return value


def _as_items(value: object) -> list[object]:
    return list(value) if isinstance(value, list) else [value]


def _present(fields: Mapping[str, object]) -> JsonObject:
    return {key: value for key, value in fields.items() if value is not None}
