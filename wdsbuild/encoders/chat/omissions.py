"""The refusal of a conversation if a template leaves part of it out of the text, or out of its generation tags."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cached_property

from wdsbuild.encoders.chat.anchors import Anchored, Kind
from wdsbuild.encoders.chat.conversations import Conversation
from wdsbuild.encoders.chat.messages import END_OF_REASONING, WEIGHT, Message, Parts
from wdsbuild.encoders.chat.template import ChatTemplate
from wdsbuild.encoders.masks import TextRange
from wdsbuild.errors import BadData
from wdsbuild.remarks import EARLIER_REASONING

BESIDE_A_CALL = "the text beside a tool call"
_REASONING = "the reasoning of an answer"

_WORD = re.compile(r"[^\W_]+")
_ESCAPED = re.compile(r"\\[ntr]")


def check_omissions(template: ChatTemplate, conversation: Conversation, text: str, remarks: set[str]) -> None:
    """Raise BadData if `text`, the rendering of `conversation`, lacks a part of it.

    Templates drop the reasoning of earlier turns by design, so that is only added to `remarks`.
    """
    messages = conversation.messages
    lost: set[tuple[int, Kind]] = set()
    if not is_plain(messages):
        anchored = Anchored(template, conversation)
        if anchored.text:
            lost = {part for number, part in enumerate(anchored.parts) if number not in anchored.places}
    # An anchor at a part's end does not show that the template has cut something out of it.
    shown = _Shown(text)
    for number, message in enumerate(messages):
        content = message["content"] or ""
        texts = content.texts if isinstance(content, Parts) else [content]
        if message["role"] == "assistant" and END_OF_REASONING in content:
            texts = [content.rpartition(END_OF_REASONING)[2]]
        if not all(map(shown.has, texts)):
            lost.add((number, "content"))
        for call in message.get("tool_calls", ()):
            if not all(map(shown.has, _strings_in(call["function"]["arguments"]))):
                lost.add((number, "call"))
    for number, kind in sorted(lost):
        part = _described(messages[number], kind)
        # A model does not see these in its earlier turns either, so they are no loss where a turn is only context.
        if part in (_REASONING, BESIDE_A_CALL) and messages[number].get(WEIGHT) == 0:
            continue
        if part == _REASONING and any(later["role"] == "assistant" for later in messages[number + 1 :]):
            remarks.add(EARLIER_REASONING)
        else:
            is_earlier = part in (_REASONING, BESIDE_A_CALL) and number < len(messages) - 1
            raise left_out(template, part, is_earlier=is_earlier)
    if not all(shown.has(str(tool.get("function", tool).get("name", ""))) for tool in conversation.tools or ()):
        raise left_out(template, "a tool's description")


def check_tags(
    template: ChatTemplate, conversation: Conversation, text: str, turns: list[int], ranges: list[TextRange]
) -> None:
    """Raise BadData if `text` has a part of the trained `turns` outside `ranges`, which generation tags gave."""
    anchored = Anchored(template, conversation)
    if not anchored.is_rendering(text):
        return
    for turn in turns:
        for anchor in anchored.anchors_of(turn):
            ends = [anchored.plain_position(place) for place in anchored.places.get(anchor, ())]
            if ends and not any(_is_within(end, ranges) for end in ends):
                part = _described(conversation.messages[turn], anchored.parts[anchor].kind)
                raise BadData(
                    f"the chat template has {part} outside its generation tags, where it is not trained. "
                    f"{_remedies(template, part)}"
                )


def left_out(template: ChatTemplate, part: str, *, is_earlier: bool = False) -> BadData:
    """The fault of a conversation whose rendering lacks `part`. `is_earlier` says that other messages follow it."""
    splitting = "If it keeps that in a last turn, pass --split-turns. " if is_earlier else ""
    return BadData(f"the chat template leaves out {part}. {splitting}{_remedies(template, part)}")


def _remedies(template: ChatTemplate, part: str) -> str:
    is_switch_off = "enable_thinking" in template.used_variables and not template.variables.get("enable_thinking")
    switch = "Try --template-var enable_thinking=true. " if part == _REASONING and is_switch_off else ""
    return f"{switch}Pass a --chat-template that has a place for it, or remove it with --transform"


def _is_within(end: int, ranges: list[TextRange]) -> bool:
    """Whether the character before `end` lies in one of `ranges`, which are sorted."""
    first = bisect_left(ranges, end, key=lambda one: one[1])
    return first < len(ranges) and ranges[first][0] < end


def is_plain(messages: list[Message]) -> bool:
    """Whether questions and answers take turns after any system message, and are nothing but text."""
    expected = "system" if messages[0]["role"] == "system" else "user"
    for message in messages:
        content = message["content"]
        if len(message) != 2 or message["role"] != expected or type(content) is not str or END_OF_REASONING in content:
            return False
        expected = "assistant" if expected == "user" else "user"
    return True


class _Shown:
    """Says whether a rendering has a text, as it is or with other case, spacing or quoting."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0  # Parts mostly come in order, so the search goes on from the last one.

    def has(self, part: str) -> bool:
        part = part.strip()
        found = self._text.find(part, self._position)
        if found >= 0:
            self._position = found
            return True
        if part in self._text:
            return True
        return any(all(word in self._folded for word in _words(form)) for form in (part, json.dumps(part)))

    @cached_property
    def _folded(self) -> str:
        return self._text.casefold()


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_ESCAPED.sub(" ", text).casefold()))


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)


def _described(message: Message, kind: Kind) -> str:
    if kind == "reasoning":
        return _REASONING
    if kind == "call":
        return "a tool call, or part of one"
    if "tool_calls" in message:
        return BESIDE_A_CALL
    return f"text of a message from {message['role']!r:.80}"
