"""Records of the common chat layouts, as the messages and tools that chat templates take."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from wdsbuild.encode.chat.apis import (
    ONLY_REASONING,
    TurnSettings,
    converted_tools,
    converted_turn,
    is_turn,
    system_parts,
)
from wdsbuild.encode.chat.fields import LAYOUTS, Fields
from wdsbuild.encode.chat.messages import (
    REASONING_KEYS,
    WEIGHT,
    JsonObject,
    Message,
    as_list,
    as_object,
    as_turn,
    is_call,
    looks_like_turns,
    message_of,
    parsed,
    plain_message,
    text_in,
    text_of,
    without_struct_nulls,
)
from wdsbuild.errors import BadData, listing
from wdsbuild.options.layouts import LAYOUT_FIELDS, RESERVED_VARIABLES
from wdsbuild.read.mappers import is_null

_TURN_KEYS = {"content", "value", "tool_calls", "parts"}


@dataclass(frozen=True, slots=True)
class Conversation:
    """The messages, tools and variables that a chat template is given."""

    messages: list[Message]
    tools: list[JsonObject] | None = None
    variables: JsonObject = field(default_factory=dict)
    """The record's own, for the template."""

    def with_messages(self, messages: list[Message]) -> "Conversation":
        return Conversation(messages, self.tools, self.variables)


def conversation_of(fields: Fields, system_prompt: str | None) -> Conversation:
    """The conversation in a record. Raises BadData for a record of no known layout."""
    moved = fields.map.moved
    is_exchange = "messages" not in moved and bool(moved.keys() & {"prompt", "completion"})
    turns = None if is_exchange else fields.take("messages")
    if turns is None:
        return with_record_fields(_exchange(fields), fields, system_prompt)
    messages = messages_of(as_list(turns, "messages"), fields)
    if messages and messages[-1]["role"] == "user" and (answer := fields.name_of("completion")):
        if "messages" not in moved:
            raise BadData(
                f"the messages end with a question, and the record has {answer!r} too. If that answers it, pass "
                f"--field completion={answer}; if not, --field messages={fields.name_of('messages')}"
            )
        if "completion" in moved:
            messages = as_context(messages) + answer_of(fields.take("completion"), fields)
    if "messages" in moved and all(message["role"] == "assistant" for message in messages) and messages:
        raise BadData(f"{moved['messages']} holds only an answer. Pass --field completion={moved['messages']}")
    return with_record_fields(messages, fields, system_prompt)


def with_record_fields(messages: list[Message], fields: Fields, system_prompt: str | None) -> Conversation:
    """The messages, with the record's system message, tools and variables."""
    if system_prompt is None and fields.is_used_up:
        return Conversation(messages)
    if messages and messages[0]["role"] != "system":
        given = fields.take("system")
        system = _text_of_field(system_parts(given), fields, "system") if given else None
        system = system or system_prompt
        if system is not None:
            messages = [{"role": "system", "content": system}, *messages]
    settings = fields.settings or TurnSettings(fields.remarks)
    variables = dict(settings.variables)
    if given := fields.take("chat_template_kwargs"):
        own = as_object(given, "chat_template_kwargs")
        variables |= {str(name): without_struct_nulls(value) for name, value in own.items() if value is not None}
    tools = fields.take("tools")
    tools = variables.pop("tools", tools)
    if reserved := variables.keys() & RESERVED_VARIABLES:
        raise BadData(f"chat_template_kwargs may not set {listing(reserved)}. Remove that")
    schemas = [_without_nulls(as_object(tool, "a tool")) for tool in converted_tools(tools or [])]
    schemas += [tool for tool in map(_without_nulls, settings.tools) if tool not in schemas]
    return Conversation(messages, schemas or None, variables)


def messages_of(turns: list[object], fields: Fields) -> list[Message]:
    """The turns as messages. A turn of reasoning joins the next answer, and a lone call the answer before it."""
    keys = fields.map.message_keys
    messages: list[Message] = []
    after_reasoning = False
    for given in turns:
        if not (keys or after_reasoning) and (message := plain_message(given)):
            messages.append(message)
            continue
        for turn in [as_turn(given)] if keys else _converted(given, messages, fields):
            is_reasoning = turn.pop(ONLY_REASONING, False)
            if is_reasoning and not turn["content"]:
                continue
            message = message_of(turn, keys, fields.map.train_on)
            if after_reasoning and message["role"] == "assistant":
                messages[-1] = _with_reasoning(messages[-1], message)
            elif "tool_calls" in message and is_call(turn) and messages and _goes_on(messages[-1], message):
                messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), *message["tool_calls"]]
            else:
                messages.append(message)
            after_reasoning = is_reasoning
    return messages


def _converted(turn: object, earlier: list[Message], fields: Fields) -> Iterator[JsonObject]:
    fields.settings = fields.settings or TurnSettings(fields.remarks)
    return converted_turn(turn, after_user=bool(earlier) and earlier[-1]["role"] == "user", settings=fields.settings)


def _with_reasoning(reasoning: Message, answer: Message) -> Message:
    if WEIGHT in reasoning and reasoning[WEIGHT] != answer.get(WEIGHT, 1):
        raise BadData("only one of an answer and its reasoning is masked. Give both the same flag with --transform")
    paragraphs = (message.get(REASONING_KEYS[0]) for message in (reasoning, answer))
    return reasoning | answer | dict.fromkeys(REASONING_KEYS, "\n\n".join(filter(None, paragraphs)))


def _goes_on(earlier: Message, call: Message) -> bool:
    weight = earlier.get(WEIGHT, 1)
    return earlier["role"] == "assistant" and call.get(WEIGHT, weight) == weight and not call.get(REASONING_KEYS[0])


def as_context(messages: list[Message]) -> list[Message]:
    """The messages, with the answers among them masked unless they say otherwise."""
    return [
        message | {WEIGHT: message.get(WEIGHT, 0)} if message["role"] == "assistant" else message
        for message in messages
    ]


def prompt_of(fields: Fields) -> list[Message] | None:
    """What comes before the answer, in a record that has that apart. None if it has no prompt."""
    if "prompt" not in fields.map.moved and (name := fields.name_of("messages")):
        messages = messages_of(as_list(fields.peek("messages"), "messages"), fields)
        if not messages or messages[-1]["role"] != "assistant":
            fields.take("messages")
            return as_context(messages)
        if not fields.name_of("prompt"):
            raise BadData(f"{name} ends with an answer already, so it is no prompt. Name that: --field prompt=KEY")
    question = fields.take("prompt")
    if question is None:
        return None
    history: list[Message] = []
    for pair in as_list(fields.take("history") or [], "history"):
        if not isinstance(pair, list) or len(pair) != 2 or is_null(pair[0]):
            raise BadData(f"history must be a list of [question, answer] pairs, but has {pair!r:.80}")
        asked, answered = (_text_of_field(text, fields, "history") for text in pair)
        history += {"role": "user", "content": asked}, {"role": "assistant", "content": answered}
    if (turns := _turns_with_roles(question, fields)) is not None:
        return history + as_context(messages_of(turns, fields))
    paragraphs = _text_of_field(question, fields, "prompt"), _text_of_field(fields.take("input"), fields, "input")
    return [*history, {"role": "user", "content": "\n\n".join(filter(None, paragraphs))}]


def answer_of(answer: object, fields: Fields) -> list[Message]:
    """An answer that is given as text, as a message, or as a list of messages."""
    turns = _turns_with_roles(answer, fields)
    if turns is None:
        return [{"role": "assistant", "content": _text_of_field(answer, fields)}]
    return messages_of(turns, fields)


def _text_of_field(value: object, fields: Fields, meaning: str | None = None) -> str:
    """The text in a field that holds no turns. Without `meaning`, it is the field whose whole value is `value`."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        held = "an object"
    elif isinstance(value, list) and len(value) > 1 and all(isinstance(item, str) for item in value):
        held = "a list of texts"
    elif isinstance(value, list) and any(not isinstance(item, str) and text_in(item) is None for item in value):
        held = "a list of objects" if any(isinstance(item, Mapping) for item in value) else "a list"
    else:
        return text_of(value)
    name = fields.name_of(meaning) if meaning else fields.name_holding(value)
    raise BadData(
        f'"{name}" is {held}, not text or messages with roles. Make it text with --transform, as with json.dumps; '
        "or name the text in it, as in --field NAME=KEY.INNER"
    )


def _turns_with_roles(value: object, fields: Fields) -> list[object] | None:
    """As `turns_in`, but None for data and for text parts, which have no role."""
    turns = turns_in(value)
    if not turns:
        return turns
    role_key = fields.map.message_keys.get("role", "role")
    return turns if any(is_turn(turn, role_key) for turn in turns) else None


def turns_in(value: object) -> list[object] | None:
    """The turns of a field that may hold text instead. CSV has them written out."""
    if isinstance(value, str) and looks_like_turns(value):
        written = parsed(value, "a list of messages")
        turns = written if isinstance(written, list) else [written]
        return turns if all(isinstance(turn, Mapping) and turn.keys() & _TURN_KEYS for turn in turns) else None
    if isinstance(value, Mapping):
        return [value]
    return value if isinstance(value, list) else None


def is_empty_answer(message: Message) -> bool:
    """Whether it is an answer that is not masked, and holds nothing but white space."""
    if message["role"] != "assistant" or message["content"].strip():
        return False
    return bool(message.get(WEIGHT, 1)) and not (message.get("tool_calls") or message.get(REASONING_KEYS[0]))


def is_whole(answer: list[Message]) -> bool:
    """Whether what is given as an answer starts with its own prompt."""
    return bool(answer) and answer[0]["role"] in ("system", "user")


def repeats(answer: list[Message], prompt: list[Message]) -> bool:
    """Whether an answer is a whole conversation that holds the prompt's last message already."""
    return is_whole(answer) and bool(prompt) and any(own["content"] == prompt[-1]["content"] for own in answer[:-1])


def _exchange(fields: Fields) -> list[Message]:
    """The messages of a record that has a question and an answer."""
    prompt = prompt_of(fields)
    given = fields.take("completion")
    if prompt is None or given is None:
        meaning = "prompt" if prompt is None else "completion"
        answers = f"answer ({listing(LAYOUT_FIELDS['completion'])})"
        moved = fields.map.moved.get(meaning) or fields.map.moved.get("messages")
        missing = repr(moved) if moved else "conversation" if prompt is None else answers
        raise BadData(f"no {missing} among the fields (found: {fields.found}). {LAYOUTS}")
    answer = answer_of(given, fields)
    return as_context(answer[:-1]) + answer[-1:] if repeats(answer, prompt) else prompt + answer


def _without_nulls(schema: Mapping[str, object]) -> JsonObject:
    """A tool's schema without null fields, which JSON exported from Arrow has too. A null `default` means something."""

    def cleaned(value: object) -> object:
        if isinstance(value, Mapping):
            return _without_nulls(value)
        return [cleaned(item) for item in value] if isinstance(value, list) else value

    return {key: cleaned(value) for key, value in schema.items() if value is not None or key == "default"}
