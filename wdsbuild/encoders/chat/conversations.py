"""Records of the common chat layouts, as the messages and tools that chat templates take."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wdsbuild.encoders.chat.fields import LAYOUTS, Fields
from wdsbuild.encoders.chat.messages import (
    REASONING_KEYS,
    WEIGHT,
    JsonObject,
    Message,
    as_list,
    as_object,
    is_call,
    looks_like_turns,
    message_of,
    parsed,
    text_of,
    without_struct_nulls,
)
from wdsbuild.errors import BadData, listing
from wdsbuild.options.layouts import LAYOUT_FIELDS, RESERVED_VARIABLES

_TURN_KEYS = {"content", "value", "tool_calls"}


@dataclass(frozen=True, slots=True)
class Conversation:
    """What a chat template is given."""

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
        return framed(_exchange(fields), fields, system_prompt)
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
    return framed(messages, fields, system_prompt)


def framed(messages: list[Message], fields: Fields, system_prompt: str | None) -> Conversation:
    """The messages, with the record's system message, tools and variables."""
    if system_prompt is None and fields.is_used_up:
        return Conversation(messages)
    if messages and messages[0]["role"] != "system":
        system = text_of(fields.take("system") or None) or system_prompt
        if system is not None:
            messages = [{"role": "system", "content": system}, *messages]
    variables = {}
    if given := fields.take("chat_template_kwargs"):
        own = as_object(given, "chat_template_kwargs")
        variables = {str(name): without_struct_nulls(value) for name, value in own.items() if value is not None}
    tools = fields.take("tools")
    tools = variables.pop("tools", tools)
    if reserved := variables.keys() & RESERVED_VARIABLES:
        raise BadData(f"chat_template_kwargs may not set {listing(reserved)}. Remove that")
    schemas = [
        _without_nulls(as_object(without_struct_nulls(tool), "a tool")) for tool in as_list(tools or [], "tools")
    ]
    return Conversation(messages, schemas or None, variables)


def messages_of(turns: list[object], fields: Fields) -> list[Message]:
    """Calls that have turns of their own join the answer before them."""
    messages: list[Message] = []
    for turn in turns:
        message = message_of(turn, fields.map.message_keys, fields.map.train_on)
        if "tool_calls" in message and is_call(turn) and messages and _goes_on(messages[-1], message):
            messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), *message["tool_calls"]]
        else:
            messages.append(message)
    return messages


def _goes_on(earlier: Message, call: Message) -> bool:
    weight = earlier.get(WEIGHT, 1)
    return bool(earlier["role"] == "assistant" and call.get(WEIGHT, weight) == weight)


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
        if not isinstance(pair, list) or len(pair) != 2:
            raise BadData("history must be a list of [question, answer] pairs")
        history += {"role": "user", "content": text_of(pair[0])}, {"role": "assistant", "content": text_of(pair[1])}
    if (turns := turns_in(question)) is not None:
        return history + as_context(messages_of(turns, fields))
    paragraphs = map(text_of, (question, fields.take("input")))
    return [*history, {"role": "user", "content": "\n\n".join(filter(None, paragraphs))}]


def answer_of(answer: object, fields: Fields) -> list[Message]:
    """An answer that is given as text, as a message, or as a list of messages."""
    turns = turns_in(answer)
    return [{"role": "assistant", "content": text_of(answer)}] if turns is None else messages_of(turns, fields)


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
