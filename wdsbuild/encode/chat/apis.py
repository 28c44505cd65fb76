"""Conversations in the formats of model APIs, converted to the layouts that --chat reads.

Each format has a function for its turns, for its tools and for its record's fields, as far as they differ from ours.
The tables at the end list them. Turns get parts of the types that Anthropic's Messages API has.

Keys may be in camelCase or snake_case. Signatures, cache marks, and redacted or encrypted reasoning are left out. A
Responses reasoning item gives its `content`, or else its `summary`; Harmony's reasoning is its `analysis` channel.
Each result becomes a `tool` message, with its blocks joined by newlines, its data as JSON, and `is_error` if the call
failed. Built-in tools, such as web search, are refused in all formats but Harmony.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from wdsbuild.encode.chat.messages import (
    JsonObject,
    as_items,
    as_list,
    as_object,
    as_turn,
    is_role,
    parsed,
    present,
    text_in,
    text_of,
    unknown_part,
    without_struct_nulls,
)
from wdsbuild.errors import BadData
from wdsbuild.options.layouts import LAYOUT_FIELDS
from wdsbuild.read.mappers import fold, is_null
from wdsbuild.read.remarks import UNUSED_FIELD, remark

ONLY_REASONING = "only_reasoning"
"""The key that marks a turn as the reasoning of the answer after it."""
MARKS = {"messages": ("contents", "input"), "chosen": ("completions", "messages")}
"""The fields from which `converted_record` may take those of a meaning."""

_RECORD_KEYS = frozenset(("contents", "toolconfig", "tool_config"))
_REDACTED = {"type": "redacted_thinking"}
_RESPONSES_ITEMS = ("message", "reasoning", "function_call", "function_call_output")
_GEMINI_METADATA = ("thought", "thoughtsignature", "partmetadata", "mediaresolution", "videometadata")
_BEDROCK_BLOCKS = frozenset(
    ("tooluse", "toolresult", "reasoningcontent", "guardcontent", "citationscontent", "cachepoint")
) | {"image", "video", "audio", "document"}


@dataclass(slots=True)
class TurnSettings:
    """The tools and template variables that are found within turns, and apply to the whole conversation."""

    remarks: set[str]
    tools: list[JsonObject] = field(default_factory=list)
    variables: JsonObject = field(default_factory=dict)


def is_turn(value: object, role_key: str = "role") -> bool:
    """Whether it is a turn of any format, as opposed to data that happens to have a `role` or a `from`."""
    if not isinstance(value, Mapping):
        return isinstance(value, str) and value.startswith("{") and role_key in value
    keys = present(value).keys()
    if role_key in keys or "from" in keys:
        return (
            role_key != "role" or is_role(value.get("role") or value.get("from")) or bool(keys & {"content", "value"})
        )
    has_parts = keys == {"parts"} and all(isinstance(part, Mapping) for part in as_items(value["parts"]))
    return has_parts or value.get("type") in _RESPONSES_ITEMS


def converted_turn(given: object, *, after_user: bool, settings: TurnSettings) -> Iterator[JsonObject]:
    """The turns that one of any format stands for. `after_user` says whether it follows a message of the user."""
    turn = as_turn(given)
    if "parts" in turn and not after_user and "from" not in turn:
        turn.setdefault("role", "user")  # Gemini's default.
    for is_of_format, convert in _TURN_FORMATS:
        if is_of_format(turn):
            turn = convert(turn)
            break
    content = turn.get("content")
    if not isinstance(content, list) or not any(_type_of(part) in _MOVED_PARTS for part in content):
        yield turn
        return
    for is_result, group in groupby(content, lambda part: _type_of(part) == "tool_result"):
        if is_result:
            yield from (turn | _result(present(part)) for part in group)
            continue
        parts = [own for part in group for own in _without_settings(part, settings)]
        if parts or (turn.get("role") == "assistant" and ONLY_REASONING not in turn):
            yield turn | {"content": parts}


def converted_tools(given: object) -> Iterator[object]:
    """The tools of any format, each function as {"type": "function", "function": ...}. Others stay as they are."""
    for tool in as_list(given, "tools"):
        own = as_object(without_struct_nulls(tool), "a tool")
        keys = _keyed(own)
        convert = next((convert for key, convert in _TOOL_FORMATS.items() if key in keys), None)
        yield from [own] if convert is None or "function" in keys else convert(present(own))


def needs_converting(record: Mapping[str, object], names: Collection[str]) -> bool:
    """A quick test that is true of each record that `converted_record` changes. `names` are its keys in lower case."""
    if not _RECORD_KEYS.isdisjoint(names) or ("input" in names and "instruction" not in names):
        return True
    return _has_candidates(record.get("messages"))


def converted_record(record: Mapping[str, object], named: Collection[str]) -> Mapping[str, object]:
    """The record with our names for its fields. Those in `named`, which --field reads, stay as they are."""
    own = {key: value for key, value in present(record).items() if fold(key) not in named}
    for convert in _RECORD_FORMATS:
        convert(own)
    return own | {key: value for key, value in record.items() if fold(key) in named}


def system_parts(system: object) -> object:
    """A system prompt of any format, as text or as parts."""
    if isinstance(system, str) and system.startswith(("[{", "{'parts'", '{"parts"', "{'role'", '{"role"')):
        with suppress(BadData):
            return text_of(system_parts(parsed(system, "system")))
    if isinstance(system, Mapping) and not is_null(system.get("parts")):
        return _gemini_turn(present(system))["content"]
    if _is_bedrock_turn(turn := {"content": system}):
        return _bedrock_turn(turn)["content"]
    return system


def _has_candidates(messages: object) -> bool:
    """Whether the messages end in a pair of answers, as Bedrock writes it."""
    if isinstance(messages, list):
        return bool(messages) and isinstance(messages[-1], dict) and "candidates" in messages[-1]
    return isinstance(messages, str) and "candidates" in messages


# Gemini


def _gemini_turn(turn: JsonObject) -> JsonObject:
    parts = [own for part in as_items(turn.pop("parts")) for own in _gemini_part(part)]
    return turn | {"content": parts}


def _gemini_part(part: object) -> Iterator[object]:
    if not isinstance(part, Mapping) or _type_of(part):
        yield part
        return
    for key, value in _filled(part):
        kind = _plain_key(key)
        if kind == "text":
            yield {"type": "thinking" if present(part).get("thought") else "text", "text": value}
        elif kind == "functioncall":
            call = _keyed(value)
            yield {"type": "tool_use", "id": call.get("id"), "name": call.get("name"), "input": call.get("args")}
        elif kind == "functionresponse":
            result = _keyed(value)
            if result.get("parts"):
                raise unknown_part({"type": "inlineData"})
            content = _json(result.get("response", {}))
            yield {
                "type": "tool_result",
                "tool_use_id": result.get("id"),
                "name": result.get("name"),
                "content": content,
            }
        elif kind not in _GEMINI_METADATA:
            raise unknown_part({"type": key})


def _gemini_tools(tool: JsonObject) -> Iterator[object]:
    for key, value in tool.items():
        if _plain_key(key) != "functiondeclarations":
            yield {key: value}
            continue
        for function in map(_keyed, as_list(value, "functionDeclarations")):
            schema = function.get("parametersjsonschema") or _json_schema(function.get("parameters"))
            yield _function(function, schema)


def _json_schema(schema: object) -> object:
    """Gemini's schema as JSON Schema, whose types are in lower case and whose keywords are in camelCase."""
    if isinstance(schema, list):
        return list(map(_json_schema, schema))
    if not isinstance(schema, Mapping):
        return schema
    own: JsonObject = {}
    for key, value in schema.items():
        first, *others = str(key).split("_")
        keyword = first + "".join(map(str.capitalize, others))
        if keyword == "type" and isinstance(value, str):
            own[keyword] = value.lower()
        elif keyword in ("properties", "defs", "$defs") and isinstance(value, Mapping):
            own[keyword] = {name: _json_schema(inner) for name, inner in value.items()}
        else:
            own[keyword] = _json_schema(value) if keyword in ("items", "anyOf", "additionalProperties") else value
    return own


def _gemini_record(record: JsonObject) -> None:
    if _has_field(record, "messages") or (turns := _turns_in(record.get("contents"))) is None:
        return
    del record["contents"]
    record["messages"] = turns
    if "completions" in record:
        sides = [_keyed(side) for side in as_list(record.pop("completions"), "completions")]
        scores = [score for side in sides if isinstance(score := side.get("score"), int | float)]
        if len(sides) != 2 or len(set(scores)) != 2:
            raise BadData("completions must be two answers with different scores. Choose two with --transform")
        sides.sort(key=lambda side: side["score"], reverse=True)
        answers = ({"role": "model"} | as_turn(side.get("completion")) for side in sides)
        record["chosen"], record["rejected"] = answers


# Anthropic


def _anthropic_tools(tool: JsonObject) -> Iterator[object]:
    yield _function(tool, _keyed(tool)["inputschema"])


def _result(part: JsonObject) -> JsonObject:
    """A `tool_result` part as the fields of a tool's turn."""
    content = part.get("content", "")
    if isinstance(content, list) and (not content or any(map(_type_of, content))):
        texts = [block if isinstance(block, str) else text_in(block) for block in content]
        if None in texts:
            raise unknown_part(content[texts.index(None)])
        content = "\n".join(map(str, texts))
    links = {
        "tool_call_id": part.get("tool_use_id"),
        "name": part.get("name"),
        "is_error": part.get("is_error") or None,
    }
    return {"role": "tool", "content": content} | present(links)


# Bedrock's Converse API


def _is_bedrock_turn(turn: JsonObject) -> bool:
    content = turn.get("content")
    if not isinstance(content, list):
        return False
    blocks = (block for block in content if isinstance(block, Mapping) and not _type_of(block))
    kinds = {_plain_key(key) for block in blocks for key in present(block)}
    is_data = turn.get("role") not in (None, "system", "user", "assistant")  # A tool's result may have any keys.
    return "toolresult" in kinds if is_data else not kinds.isdisjoint(_BEDROCK_BLOCKS)


def _bedrock_turn(turn: JsonObject) -> JsonObject:
    return turn | {"content": _bedrock_parts(turn["content"])}


def _bedrock_parts(blocks: object) -> list[object]:
    parts: list[object] = []
    for block in as_items(blocks):
        if not isinstance(block, Mapping) or _type_of(block):
            parts.append(block)
        else:
            parts += (part for key, value in _filled(block) for part in _bedrock_part(key, value))
    return parts


def _bedrock_part(key: str, value: object) -> Iterator[object]:
    kind = _plain_key(key)
    if kind in ("text", "json"):
        yield {"type": "text", "text": value if kind == "text" else _json(value)}
    elif kind == "tooluse":
        call = _keyed(value)
        yield {"type": "tool_use", "id": call.get("tooluseid"), "name": call.get("name"), "input": call.get("input")}
    elif kind == "toolresult":
        result = _keyed(value)
        links = {"tool_use_id": result.get("tooluseid"), "is_error": result.get("status") == "error"}
        yield {"type": "tool_result", "content": _bedrock_parts(result.get("content", [])), **links}
    elif kind == "reasoningcontent":
        reasoning = _keyed(value)
        if text := _keyed(reasoning.get("reasoningtext", {})).get("text"):
            yield {"type": "thinking", "text": text}
        elif "redactedcontent" in reasoning:
            yield _REDACTED
        elif "reasoningtext" not in reasoning:
            raise unknown_part({key: value})
    elif kind == "guardcontent":
        guarded = _keyed(value)
        yield {"type": "text", "text": _keyed(guarded["text"]).get("text")} if "text" in guarded else {"type": "image"}
    elif kind == "citationscontent":
        yield from _bedrock_parts(_keyed(value).get("content", []))
    elif kind != "cachepoint":
        raise unknown_part({"type": key})


def _bedrock_tools(tool: JsonObject) -> Iterator[object]:
    if spec := _keyed(_keyed(tool).get("toolspec", {})):
        yield _function(spec, _keyed(spec.get("inputschema", {})).get("json"))


def _bedrock_record(record: JsonObject) -> None:
    for key in ("toolConfig", "tool_config"):
        if record.get(key) and not _has_field(record, "tools") and (tools := _keyed(record[key]).get("tools")):
            record["tools"] = tools
            del record[key]
    if not _has_candidates(record.get("messages")):
        return
    *prompt, last = map(as_turn, as_list(record["messages"], "messages"))
    if "content" in last or "candidates" not in last:
        return
    candidates = [_keyed(side) for side in as_list(last.pop("candidates"), "candidates")]
    sides = {str(side.get("preferencelabel")): last | {"content": side.get("content")} for side in candidates}
    if len(candidates) != 2 or sides.keys() != {"preferred", "non-preferred"}:
        raise BadData("candidates must be one preferred and one non-preferred answer. Choose two with --transform")
    record |= {"messages": prompt, "chosen": sides["preferred"], "rejected": sides["non-preferred"]}


# OpenAI's Responses API


def _is_responses_turn(turn: JsonObject) -> bool:
    if "role" in turn or "from" in turn:
        return turn.get("type") == "message"
    return "type" in turn and (turn["type"] in _RESPONSES_ITEMS or turn.keys().isdisjoint(("content", "value", "text")))


def _responses_turn(item: JsonObject) -> JsonObject:
    kind = item.pop("type")
    item.pop("id", None)
    if item.get("status") == "completed":
        del item["status"]
    if kind == "message":
        return item
    if kind == "reasoning":
        whole, summary = item.pop("content", None), item.pop("summary", None)
        texts = [
            _keyed(part).get("text") if isinstance(part, Mapping) else part for part in as_items(whole or summary or [])
        ]
        is_encrypted = item.pop("encrypted_content", None) is not None
        if not texts and not is_encrypted:
            return item | {"role": "assistant", "content": [], ONLY_REASONING: True}
        part = {"type": "thinking", "text": "\n\n".join(map(text_of, texts))} if texts else _REDACTED
        return item | {"role": "assistant", "content": [part], ONLY_REASONING: True}
    id = item.pop("call_id", item.pop("callId", None))
    if kind == "function_call":
        call = {"id": id, "name": item.pop("name", None), "arguments": item.pop("arguments", None)}
        return item | {"role": "tool_call", "content": call}
    if kind == "function_call_output" and "output" in item:
        result = {"type": "tool_result", "tool_use_id": id, "content": item.pop("output")}
        return item | {"content": [result]}
    raise BadData(
        f"an item of the type {kind!r:.80} has no role, and is no reasoning, function call or function output. "
        "Remove it, or make it a message, with --transform"
    )


def _responses_tools(tool: JsonObject) -> Iterator[object]:
    yield _function(tool, tool.get("parameters")) if tool["type"] == "function" and "name" in tool else tool


def _responses_record(record: JsonObject) -> None:
    if "input" not in record or _has_field(record, "messages") or _has_field(record, "prompt"):
        return
    turns, answer = _turns_in(record["input"]), _turns_in(record.get("output"))
    if turns is None and answer is not None and isinstance(record["input"], str):
        turns = [{"role": "user", "content": record["input"]}]
    if turns is None:
        return
    del record["input"]
    if instructions := record.pop("instructions", None):
        turns = [*(_turns_in(instructions) or [{"role": "system", "content": instructions}]), *turns]
    record["prompt" if "output" in record else "messages"] = turns
    if answer is not None:
        record["output"] = answer


# Harmony


def _is_harmony_turn(turn: JsonObject) -> bool:
    is_call = str(turn.get("recipient")).startswith("functions.")
    return is_call or turn.get("channel") in ("analysis", "commentary", "final")


def _harmony_turn(turn: JsonObject) -> JsonObject:
    channel, recipient = turn.pop("channel", None), turn.pop("recipient", "all")
    turn.pop("content_type", None)
    if turn.get("role") == "tool" and isinstance(name := turn.get("name"), str):
        return turn | {"name": name.removeprefix("functions.")}
    if turn.get("role") != "assistant" or "content" not in turn:
        return turn
    if recipient not in ("all", "user", "") and "tool_calls" not in turn:
        call = {"name": str(recipient).removeprefix("functions."), "arguments": text_of(turn["content"])}
        return turn | {"role": "tool_call", "content": call}
    if channel == "analysis":
        thinking = turn | {"content": [{"type": "thinking", "text": text_of(turn["content"])}]}
        return thinking if "tool_calls" in turn else thinking | {ONLY_REASONING: True}
    return turn


def _without_settings(part: object, settings: TurnSettings) -> Iterator[object]:
    """What a part adds to its message. Harmony's system and developer content goes to `settings`, but for its text."""
    kind = _type_of(part)
    if kind == "redacted_thinking":
        settings.remarks.add(remark(UNUSED_FIELD, "redacted or encrypted reasoning"))
    elif kind == "system_content":
        own = present(as_object(part, "a part"))
        settings.variables |= {
            key: value for key, value in own.items() if key not in ("type", "tools", "channel_config")
        }
        if effort := own.get("reasoning_effort"):
            settings.variables["reasoning_effort"] = str(effort).lower()
        if tools := present(as_object(own.get("tools", {}), "tools")):
            settings.variables["builtin_tools"] = list(tools)
    elif kind == "developer_content":
        own = _keyed(part)
        for namespace in _keyed(own.get("tools", {})).values():
            functions = map(_keyed, as_list(_keyed(namespace).get("tools", []), "tools"))
            settings.tools += (_function(function, function.get("parameters")) for function in functions)
        if "instructions" in own:
            yield own["instructions"]
    else:
        yield part


# What the formats share


def _function(tool: JsonObject, schema: object) -> JsonObject:
    if not isinstance(tool.get("name"), str):
        raise BadData("a tool has no name")
    parameters = as_object(schema, "a tool's schema") if schema else {"type": "object", "properties": {}}
    function = {"name": tool["name"], "description": tool.get("description"), "parameters": parameters}
    return {"type": "function", "function": present(function)}


def _turns_in(value: object) -> list[object] | None:
    """The turns in a field that may hold something else."""
    if isinstance(value, str) and value.startswith("[{"):
        with suppress(BadData):
            value = parsed(value, "a list of messages")
    return value if isinstance(value, list) and any(map(is_turn, value)) else None


def _has_field(record: JsonObject, meaning: str) -> bool:
    return any(fold(key) in LAYOUT_FIELDS[meaning] for key in record)


def _type_of(part: object) -> str | None:
    kind = part.get("type") if isinstance(part, Mapping) else None
    return kind if isinstance(kind, str) else None


def _plain_key(key: object) -> str:
    """A key in the one spelling that its camelCase and snake_case forms share."""
    return str(key).replace("_", "").lower()


def _keyed(value: object) -> JsonObject:
    """An object's fields that are not null, under their plain keys."""
    return {_plain_key(key): item for key, item in present(as_object(value, "a part, a call or a tool")).items()}


def _filled(part: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """The fields that a part has. Arrow gives it those of other parts too, as nulls or as structs of nulls."""
    return ((key, value) for key, value in part.items() if not _is_blank(value) or (key == "json" and value))


def _is_blank(value: object) -> bool:
    return is_null(value) or (isinstance(value, Mapping) and bool(value) and all(map(_is_blank, value.values())))


def _json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(without_struct_nulls(value), ensure_ascii=False, default=str)


_MOVED_PARTS = ("tool_result", "redacted_thinking", "system_content", "developer_content")
"""The types of the parts that do not stay in their message."""

_TURN_FORMATS: tuple[tuple[Callable[[JsonObject], bool], Callable[[JsonObject], JsonObject]], ...] = (
    (lambda turn: "parts" in turn and "content" not in turn and "value" not in turn, _gemini_turn),
    (_is_harmony_turn, _harmony_turn),
    (_is_responses_turn, _responses_turn),
    (_is_bedrock_turn, _bedrock_turn),
)
"""For each format, the test of a turn and the converter."""

_TOOL_FORMATS: dict[str, Callable[[JsonObject], Iterator[object]]] = {
    "functiondeclarations": _gemini_tools,
    "inputschema": _anthropic_tools,
    "toolspec": _bedrock_tools,
    "cachepoint": _bedrock_tools,
    "type": _responses_tools,
}
"""For each format, a key that tells its tools, and the converter. The first that fits is used."""

_RECORD_FORMATS = (_gemini_record, _bedrock_record, _responses_record)
"""Each changes a record of its format in place, and leaves any other as it is."""
