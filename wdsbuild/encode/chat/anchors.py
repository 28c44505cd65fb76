"""Where the parts of a conversation lie in its rendering.

The conversation is rendered again with an anchor, a numbered mark, at the end of each part. A part whose anchor is
missing was left out. A rendering of the first few messages can be laid against the whole one at an anchor, even if the
template prints earlier turns differently once more follow.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, count
from operator import ne
from typing import Literal, NamedTuple

from wdsbuild.encode.chat.conversations import Conversation
from wdsbuild.encode.chat.messages import END_OF_REASONING, REASONING_KEYS, WEIGHT, ContentParts, Message
from wdsbuild.encode.chat.template import MARK, ChatTemplate
from wdsbuild.encode.masks import TextRange
from wdsbuild.errors import BadData
from wdsbuild.read.remarks import EARLIER_REASONING

_ANCHOR = re.compile(rf"{MARK}5(\d{{7}})")
_ANCHOR_LENGTH = len(MARK) + 8

Kind = Literal["content", "reasoning", "call"]


class Part(NamedTuple):
    message: int
    kind: Kind


class AnchoredRendering:
    """A conversation with anchors, and its rendering. Positions are those in `text`, which has the anchors too.

    `spared` are the roles whose content gets none, and "call" if the calls' names get none.
    """

    def __init__(self, template: ChatTemplate, conversation: Conversation, spared: Collection[str] = ()) -> None:
        self.parts: list[Part] = []
        """By the number of their anchor."""
        self._spared = spared
        self.conversation = conversation.with_messages(
            [self._anchored(number, message) for number, message in enumerate(conversation.messages)]
        )
        self.text = template.attempt(self.conversation)
        self._starts: list[int] = []
        self.places: defaultdict[int, list[int]] = defaultdict(list)
        """By its number, each place where an anchor starts."""
        for match in _ANCHOR.finditer(self.text):
            self._starts.append(match.start())
            self.places[int(match[1])].append(match.start())

    def is_rendering(self, text: str) -> bool:
        """Whether the anchors change nothing else in `text`, which was rendered without them."""
        return _ANCHOR.sub("", self.text) == text

    def plain_position(self, position: int) -> int:
        """The same place in the rendering without anchors."""
        before = bisect_left(self._starts, position)
        if before:
            position = max(position, self._starts[before - 1] + _ANCHOR_LENGTH)
        return position - before * _ANCHOR_LENGTH

    def anchors_of(self, message: int) -> range:
        start, stop = (bisect_left(self.parts, edge, key=lambda part: part.message) for edge in (message, message + 1))
        return range(start, stop)

    def first_place(self, message: int, start: int) -> int:
        """Where the first anchor from `start` on lies that belongs to this message or a later one."""
        later = (match for match in _ANCHOR.finditer(self.text, start) if self.parts[int(match[1])].message >= message)
        return next((match.start() for match in later), len(self.text))

    def messages_between(self, start: int, stop: int) -> set[int]:
        """The messages that have an anchor there."""
        return {self.parts[int(number)].message for number in _ANCHOR.findall(self.text, start, stop)}

    def follow(self, other: str, before: int | None = None) -> tuple[int, int]:
        """Up to where `text` goes on as the rendering `other` does, from the last anchor that both have.

        Anchors that lie past `before` in `text` are passed over.
        Returns that position, and how many characters of `other` are left.
        """
        here = there = 0
        for match in reversed(list(_ANCHOR.finditer(other))):
            earlier = other.count(match[0], 0, match.start())
            places = self.places.get(int(match[1]), ())
            if earlier < len(places) and (before is None or places[earlier] < before):
                here = places[earlier]
                there = match.start()
                break
        rest = other[there:]
        shared = common_prefix(rest, self.text[here : here + len(rest)])
        return here + shared, len(rest) - shared

    def _anchored(self, number: int, message: Message) -> Message:
        changed: Message = {}
        if reasoning := message.get(REASONING_KEYS[0]):
            changed |= dict.fromkeys(REASONING_KEYS, self._ended(reasoning, Part(number, "reasoning")))
        content = message["content"]
        if isinstance(content, ContentParts):
            changed["content"] = ContentParts.of(
                [self._content(text, number, message["role"]) for text in content.texts]
            )
        elif content:
            changed["content"] = self._content(content, number, message["role"])
        if "call" not in self._spared and "tool_calls" in message:
            changed["tool_calls"] = [self._call(call, number) for call in message["tool_calls"]]
        return message | changed

    def _content(self, text: str, number: int, role: str) -> str:
        if role in self._spared:
            return text
        reasoning, end, answer = text.rpartition(END_OF_REASONING) if role == "assistant" else ("", "", text)
        if reasoning.removeprefix("<think>").strip():
            reasoning = self._ended(reasoning, Part(number, "reasoning"))
        return reasoning + end + self._ended(answer, Part(number, "content"))

    def _call(self, call: Message, number: int) -> Message:
        name = self._ended(call["function"]["name"], Part(number, "call"))
        return call | {"function": call["function"] | {"name": name}}

    def _ended(self, text: str, part: Part) -> str:
        """`text` with an anchor before any white space at its end, which a template may trim."""
        core = text.rstrip()
        if not core:
            return text
        self.parts.append(part)
        # Templates know a result within a user's message by how that ends.
        core = core.removesuffix("\n</tool_response>")
        return f"{core}{MARK}5{len(self.parts) - 1:07}{text[len(core) :]}"


def common_prefix(one: Sequence[object], other: Sequence[object]) -> int:
    """How many characters or messages the two start with in common."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


# The refusal of a conversation if a template leaves part of it out of the text, or out of its generation tags.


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
        anchored = AnchoredRendering(template, conversation)
        if anchored.text:
            lost = {part for number, part in enumerate(anchored.parts) if number not in anchored.places}
    # An anchor at a part's end does not show that the template has cut something out of it.
    shown = _Shown(text)
    for number, message in enumerate(messages):
        content = message["content"] or ""
        texts = content.texts if isinstance(content, ContentParts) else [content]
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
    anchored = AnchoredRendering(template, conversation)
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
        self._position = 0  # ContentParts mostly come in order, so the search goes on from the last one.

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
