"""One turn of any known layout, as the message that chat templates take."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from wdsbuild.errors import BadData, listing
from wdsbuild.read.mappers import Struct, is_null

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

_WRITTEN_TURNS = re.compile(r"""\[?\{["'](role|from|content|value|parts)["']:""")
_WRITTEN_ROLE = re.compile(f"""["'](role|from)["']: ?["']({"|".join(_ROLES)})["']""")

_REASONING_FIRST = re.compile(r"\s*<think>(.*?)</think>(.*)", re.DOTALL)
_BETWEEN_CALLS = re.compile(r"</tool_call>\s*<tool_call>")

_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("thinking", "reasoning", "reasoning_text", "summary_text")
_FILE_PARTS = ("document", "file", "input_file", "inlineData", "inline_data", "fileData", "file_data")

_FLAGS = (WEIGHT, "loss_weight", "train", "training", "trainable", "loss", "loss_scale", "loss_mask", "step_loss_mask")
_MASKED = "masked"
_SPAN_FLAGS = ("train_detail", "training_detail", "train_details", "training_details")
_ANY_FLAG = frozenset((*_FLAGS, _MASKED, *_SPAN_FLAGS))
_TRUTH = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}

_is_media = lru_cache(1024)(re.compile(r"(input_)?(image|video|audio)s?(_(url|path|file)s?)?").fullmatch)


class ContentParts(str):
    """Content that came as a list of `texts`. It is their concatenation, unless a template takes such a list."""

    texts: Sequence[str]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        parts = cls("".join(texts))
        parts.texts = texts
        return parts


def plain_message(turn: object) -> Message | None:
    """The usual turn, which is a role and its text, read quickly. None for any other."""
    if type(turn) is dict and len(turn) == 2:
        role = turn.get("role") or turn.get("from")
        content = turn.get("content") or turn.get("value")
        if type(role) is str and type(content) is str and role in _ROLES and role not in _CALLERS:
            return {"role": _ROLES[role], "content": content}
    return None


def as_turn(given: object) -> JsonObject:
    """The fields of a turn that are not null."""
    turn = parsed(given, "a message") if isinstance(given, str) and given.lstrip().startswith("{") else given
    if not isinstance(turn, Mapping):
        raise BadData(
            f"a message must be an object with a role and content, not {turn!r:.80}. "
            "Give each turn its role with --transform"
        )
    return present(turn)


def message_of(turn: JsonObject, keys: Mapping[str, str], train_on: str) -> Message:
    """A turn as a message. `keys` may name the fields that hold its `role` and its `content`."""
    message = dict(turn)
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
    reasonings = [text_of(message[key]) for key in REASONING_KEYS if message.get(key)][:1]
    if speaker in _CALLERS:
        calls = calls or _written_calls(content, reasonings)
        content = None
    if content is None and not calls and not reasonings:
        raise BadData(f"a message from {speaker!r} has no content or value (found: {listing(message) or 'no more'})")
    calls = as_items(parsed(calls, "a tool call")) if calls else []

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


def _written_calls(content: object, reasonings: list[str]) -> object:
    """The calls in the content of a caller's turn. Reasoning before them is added to `reasonings`."""
    if not isinstance(content, str):
        return content
    if found := _REASONING_FIRST.match(content):
        reasonings.append(found[1].strip("\n"))
        content = found[2]
    text = content.strip()
    if text.startswith("<tool_call>") and text.endswith("</tool_call>"):
        return _BETWEEN_CALLS.split(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
    return text


def has_media(name: object, value: object) -> bool:
    """Whether a field of this name and value holds images, sound or video, or says where they are."""
    is_filled = isinstance(value, str | bytes | list | Mapping) and value and value != "[]"  # CSV's empty list.
    return bool(is_filled and _is_media(str(name)))


def _refuse_media(message: JsonObject, content: object) -> None:
    parts = content if isinstance(content, list) else []
    kinds = (str(part.get("type")) for part in parts if isinstance(part, Mapping))
    for name in (*filter(_is_media, kinds), *(key for key, value in message.items() if has_media(key, value))):
        raise _not_text(name)


def _not_text(name: str) -> BadData:
    return BadData(
        f"a message has {name!r}, but its content must be text. If the text stands alone, "
        "remove the rest with --transform"
    )


def unknown_part(part: object) -> BadData:
    """The fault of a part that is no text, reasoning, call or result."""
    kind = part.get("type") if isinstance(part, Mapping) else None
    if isinstance(kind, str) and (_is_media(kind) or kind in _FILE_PARTS):
        return _not_text(kind)
    shown = present(part) if isinstance(part, Mapping) else part
    return BadData(
        f"a message's content must be text, or a list of text parts, not {shown!r:.80}. "
        "Make that text, or remove it, with --transform"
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
        return not all(isinstance(item, str) or text_in(item) is not None for item in content)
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


def _sort_parts(
    parts: list[object], reasonings: list[str], calls: list[object], flags: dict[str, bool]
) -> ContentParts:
    """The text among a message's parts. Its reasoning, calls and flags are added to the other arguments."""
    texts = []
    for number, given in enumerate(parts, 1):
        part = present(given) if isinstance(given, Mapping) else {"text": given}
        flags |= {f"{key} of part {number}": truth for key, truth in _take_flags(part).items()}
        kind = part.get("type", "text")
        if kind in _REASONING_PARTS:
            reasonings.append(text_of(next((part[key] for key in (kind, "text", "value") if key in part), None)))
        elif kind == "tool_use":
            calls.append({"id": part.get("id"), "name": part.get("name"), "arguments": part.get("input")})
        elif kind == "tool_call":
            calls.append(part.get("value") or part.get(kind) or part)
        elif (text := text_in(part)) is not None:
            texts.append(text)
        else:
            raise unknown_part(given)
    return ContentParts.of(texts)


def text_in(part: object) -> str | None:
    """The text of a text part. None for a part of another type, and for an object that has data beside its `text`."""
    if not isinstance(part, Mapping):
        return None
    kind = part.get("type")
    if kind in _TEXT_PARTS:
        keys: tuple[str, ...] = ("text", "value", "content")
    elif kind == "refusal":
        keys = ("refusal",)
    elif present(part).keys() <= {"text", "cache_control"}:
        keys = ("text",)
    else:
        return None
    return next((text for key in keys if isinstance(text := part.get(key), str)), None)


def _call(given: object) -> JsonObject:
    """A tool call whose `name` and `arguments` are under `function`."""
    call = present(as_object(given, "a tool call"))
    if "function" not in call:
        arguments = call.pop("arguments") if "arguments" in call else call.pop("parameters", None)
        call = {**call, "type": "function", "function": {"name": call.get("name"), "arguments": arguments}}
        call.pop("name", None)
    function = present(as_object(call["function"], "a tool call"))
    if not isinstance(function.get("name"), str):
        raise BadData("a tool call has no name")
    arguments = function.get("arguments", function.get("parameters", {}))
    return call | {"function": function | {"arguments": without_struct_nulls(arguments)}}


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    if is_null(content):
        return ""
    if isinstance(content, int | float):
        return json.dumps(content)
    if isinstance(content, list):
        texts = [item if isinstance(item, str) else text_in(item) for item in content]
        if None not in texts:
            return "".join(map(str, texts))
        content = content[texts.index(None)]
    raise unknown_part(content)


def without_struct_nulls(value: object) -> object:
    """`value` without the null fields of its Arrow structs, which stand for the keys that only other rows have."""
    if isinstance(value, Mapping):
        is_struct = isinstance(value, Struct)
        return {key: without_struct_nulls(item) for key, item in value.items() if item is not None or not is_struct}
    return [without_struct_nulls(item) for item in value] if isinstance(value, list) else value


def looks_like_turns(text: str) -> bool:
    """Whether a text is one or more turns of a known role, written out."""
    return _WRITTEN_TURNS.match(text) is not None and _WRITTEN_ROLE.search(text) is not None


def is_role(speaker: object) -> bool:
    return str(speaker).strip().lower() in _ROLES


def is_call(turn: JsonObject) -> bool:
    """Whether a turn is nothing but a call, in a layout that gives each call a turn of its own."""
    return (turn.get("role") or turn.get("from")) in _CALLERS


def as_list(value: object, what: str) -> list[object]:
    if not isinstance(value := parsed(value, what), list):
        raise BadData(f"{what} must be a list, not {value!r:.80}")
    return value


def as_object(value: object, what: str) -> Mapping[str, object]:
    if not isinstance(value := parsed(value, what), Mapping):
        raise BadData(f"{what} must be an object, not {value!r:.80}")
    return value


def as_items(value: object) -> list[object]:
    return list(value) if isinstance(value, list) else [value]


def present(fields: Mapping[str, object]) -> JsonObject:
    """The fields that are not null."""
    return {key: value for key, value in fields.items() if not is_null(value)}


# Lists and objects that are written out as text, as in a cell of a CSV file.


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
