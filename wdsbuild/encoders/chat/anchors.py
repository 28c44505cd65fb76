"""Where the parts of a conversation lie in its rendering.

The conversation is rendered again with an anchor, a numbered mark, at the end of each part. A part whose anchor is
missing was left out. A rendering of the first few messages can be laid against the whole one at an anchor, even if the
template prints earlier turns differently once more follow.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import compress, count
from operator import ne
from typing import Literal, NamedTuple

from wdsbuild.encoders.chat.conversations import Conversation
from wdsbuild.encoders.chat.messages import END_OF_REASONING, REASONING_KEYS, Message, Parts
from wdsbuild.encoders.chat.template import MARK, ChatTemplate

_ANCHOR = re.compile(rf"{MARK}5(\d{{7}})")
_ANCHOR_LENGTH = len(MARK) + 8

Kind = Literal["content", "reasoning", "call"]


class Part(NamedTuple):
    message: int
    kind: Kind


class Anchored:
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
        if isinstance(content, Parts):
            changed["content"] = Parts.of([self._content(text, number, message["role"]) for text in content.texts])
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
