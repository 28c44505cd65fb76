"""Hiding the data's special-token strings from a template, so that those in its rendering are its own."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from typing import Self, TypeVar, cast

from wdsbuild.encode.chat.conversations import Conversation
from wdsbuild.encode.chat.messages import ContentParts, Message
from wdsbuild.encode.chat.template import MARK
from wdsbuild.encode.masks import Example, TextRange
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer, without_surrogates
from wdsbuild.encode.tokenizing.vocabulary import any_of

_Value = TypeVar("_Value")

# An escaped string: the mark, a 4 (other modules use other digits), and the string's index in `Escaper._strings`.
_ESCAPE = re.compile(rf"{MARK}4(\d{{7}})")
_REASONING_MARKER = re.compile(r"(?i)think|thought|reasoning|^<\|channel>$|^<channel\|>$")


class Escaper:
    """Hides the strings `special` in the data. Those that enclose an answer's reasoning stay, and become tokens."""

    def __init__(self, special: Collection[str]) -> None:
        self._strings = [MARK, *special]
        self._anywhere = any_of(self._strings)
        self._special = any_of(special)  # Far quicker without the mark, since most start with one character.
        self._in_answers = any_of([string for string in self._strings if not _REASONING_MARKER.search(string)])

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        return cls([] if tokenizer.allow_special else tokenizer.vocabulary.special)

    def escape(self, conversation: Conversation) -> Conversation:
        return Conversation(
            list(map(self._message, conversation.messages)),
            self._within(conversation.tools, self._anywhere),
            self._within(conversation.variables, self._anywhere),
        )

    def is_needed(self, text: str) -> bool:
        return MARK in text or self._special.search(text) is not None

    def escape_text(self, text: str) -> str:
        return self._within(text, self._anywhere)

    def restore(self, text: str, ranges: list[TextRange] | None, make_own_text: Callable[[], str] = str) -> Example:
        """The example of a rendering with escapes, in which `ranges` are trained."""
        if MARK not in text:
            trained = None if ranges is None else tuple(ranges)
            return Example(without_surrogates(text), trained, make_own_text=make_own_text)
        ends = [0]  # Where each escape ends in `text`.
        shifts = [0]  # How far the characters after that escape move.
        literals = []

        def original(match: re.Match[str]) -> str:
            literal = self._strings[int(match[1])]
            start = match.start() + shifts[-1]
            if literal != MARK:
                literals.append((start, start + len(literal)))
            ends.append(match.end())
            shifts.append(start + len(literal) - match.end())
            return literal

        def moved(position: int) -> int:
            return position + shifts[bisect_right(ends, position) - 1]

        text = _ESCAPE.sub(original, text)
        trained = None if ranges is None else tuple((moved(start), moved(stop)) for start, stop in ranges)
        return Example(without_surrogates(text), trained, tuple(literals), make_own_text=make_own_text)

    def _message(self, message: Message) -> Message:
        is_usual = len(message) == 2 and message["role"] in ("user", "assistant", "system")
        if is_usual and not self.is_needed(message["content"]):
            return message
        escaped = self._within(message, self._anywhere)
        if message["role"] == "assistant":
            escaped["content"] = self._within(message["content"], self._in_answers)
        return escaped

    def _within(self, value: _Value, pattern: re.Pattern[str]) -> _Value:
        """A copy of nested JSON data, with the pattern's matches escaped in every string, keys included."""
        changed: object
        if isinstance(value, str):
            if not pattern.search(value):
                return value
            changed = pattern.sub(lambda match: f"{MARK}4{self._strings.index(match[0]):07}", value)
            if isinstance(value, ContentParts):
                parts = ContentParts.of([self._within(text, pattern) for text in value.texts])
                changed = parts if parts == changed else changed  # They differ if a string runs over two parts.
        elif isinstance(value, Mapping):
            changed = {self._within(key, pattern): self._within(item, pattern) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            changed = [self._within(item, pattern) for item in value]
        else:
            return value
        return cast(_Value, changed)
