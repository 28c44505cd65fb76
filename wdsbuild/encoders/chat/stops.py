"""The token at which a model stops. Most templates close an answer with one; GLM's stop at the next turn's opener."""

import re
from collections.abc import Collection
from functools import cached_property

from wdsbuild.encoders.chat.adapting import Adapter, probe_tool
from wdsbuild.encoders.chat.conversations import Conversation
from wdsbuild.encoders.chat.messages import Message
from wdsbuild.encoders.chat.template import MARK, ChatTemplate
from wdsbuild.encoders.masks import TextRange
from wdsbuild.errors import UsageError

_QUESTION = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": MARK}
_CALL = {"id": "call00000", "type": "function", "function": {"name": "lookup", "arguments": {"key": MARK}}}
_CALLING = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "content": "Result"}
EXCHANGE = Conversation([_QUESTION, _ANSWER])


class Stops:
    """Ensures that each answer of one template ends with one of `tokens`, the tokenizer's added tokens."""

    def __init__(self, template: ChatTemplate, adapter: Adapter, tokens: Collection[str]) -> None:
        self._template = template
        self._adapter = adapter
        names = sorted((token for token in tokens if token.strip()), key=len, reverse=True)
        self._token = re.compile(rf"\s*(?:{'|'.join(map(re.escape, names)) or '(?!)'})")

    def closed(self, messages: list[Message], text: str) -> str:
        """`text`, the rendering of `messages`, with the next turn's opener if only that would stop the last answer."""
        if not self._users_opener or messages[-1]["role"] != "assistant":
            return text
        return text + (self._results_opener if "tool_calls" in messages[-1] else self._users_opener)

    def extended(self, text: str, ranges: list[TextRange]) -> list[TextRange]:
        """Each range of `text` through the token that follows it, unless that starts the next range."""
        limits = [*(start for start, _ in ranges[1:]), len(text)]
        tokens = (self._token.match(text, stop, limit) for (_, stop), limit in zip(ranges, limits))
        return [(start, token.end() if token else stop) for (start, stop), token in zip(ranges, tokens)]

    def is_trained(self, text: str, ranges: list[TextRange]) -> bool:
        """Whether the `ranges` of `text`, the rendering of EXCHANGE, hold a token after the answer."""
        trained = "".join(text[start:stop] for start, stop in ranges)
        return self._token.search(trained.rpartition(MARK)[2]) is not None

    @cached_property
    def _users_opener(self) -> str:
        """The token that opens a user's turn, if only that ends an answer. Raises UsageError if nothing does."""
        if self._token.search(self._after_mark([_ANSWER])):
            return ""
        if opener := self._opener(_ANSWER, _QUESTION):
            return opener
        raise no_stop_token()

    @cached_property
    def _results_opener(self) -> str:
        return self._opener(_CALLING, _RESULT) or self._users_opener

    def _opener(self, answer: Message, following: Message) -> str:
        """The token that comes straight after `answer` once another message follows it, with any space before."""
        more = self._after_mark([answer, following]).removeprefix(self._after_mark([answer]))
        token = self._token.match(more)
        return token[0] if token else ""

    def _after_mark(self, messages: list[Message]) -> str:
        """What the template prints after the mark, where these messages follow a question."""
        tools = [probe_tool("lookup")] if "tool_calls" in messages[0] else None
        for system in ([], [{"role": "system", "content": "Help."}]):  # Some templates demand one.
            probe = self._adapter.adapt(Conversation([*system, _QUESTION, *messages], tools), set())
            if text := self._template.attempt(probe):
                return text.rpartition(MARK)[2]
        return ""


def no_stop_token() -> UsageError:
    return UsageError(
        "The chat template ends an answer with none of the tokenizer's added tokens, so a model would not learn to "
        "stop. Pass the --tokenizer that the template was written for, or a --chat-template that writes "
        "{{ eos_token }} after each answer."
    )
