"""From a conversation to its text, with a stop token after each answer."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

import xxhash

from wdsbuild.encode.chat.adapting import Adapter, probe_tool
from wdsbuild.encode.chat.anchors import check_omissions, check_tags, is_plain
from wdsbuild.encode.chat.conversations import Conversation
from wdsbuild.encode.chat.escaping import Escaper
from wdsbuild.encode.chat.messages import REASONING_KEYS, WEIGHT, Message
from wdsbuild.encode.chat.template import (
    MARK,
    ChatTemplate,
    fault_of_markers,
    fault_of_variables,
    load_templates,
    warnings_about,
)
from wdsbuild.encode.chat.turns import TurnFinder
from wdsbuild.encode.masks import Example, TextRange
from wdsbuild.encode.own_text import text_of_turns
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData, Error, UsageError
from wdsbuild.options.table import Recipe
from wdsbuild.read.remarks import UNUSED_FIELD, remark

# The token at which a model stops. Most templates close an answer with one; GLM's stop at the next turn's opener.


_QUESTION = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": MARK}
_CALL = {"id": "call00000", "type": "function", "function": {"name": "lookup", "arguments": {"key": MARK}}}
_CALLING = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "content": "Result"}
EXCHANGE = Conversation([_QUESTION, _ANSWER])


class StopTokens:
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


# From a conversation to its text, with a remark for all that was changed on the way.


_MOST_SETUPS = 64
_USUAL_KEYS = frozenset(("role", "content", "tool_calls", "tool_call_id", WEIGHT, *REASONING_KEYS))


class ProbedTemplate:
    """A template with one set of variables, and what probing it has shown."""

    def __init__(self, template: ChatTemplate, tokens: list[str], with_tools: bool) -> None:
        self.template = template
        self.adapter = Adapter(template)
        self.stops = StopTokens(template, self.adapter, tokens)
        self._tokens = tokens
        self._with_tools = with_tools

    @cached_property
    def supports_fast_path(self) -> bool:
        """Whether a plain conversation goes to the template as it is, and `plain_ranges` may find its turns."""
        probe = [{"role": role, "content": "Text"} for role in ("system", "user", "assistant")]
        return not (self.template.has_generation_tags or any(self.template.changes_of_form(probe)))

    @cached_property
    def finder(self) -> TurnFinder:
        return TurnFinder(self.template, self._tokens, self._with_tools)

    def with_stops(self, text: str, ranges: list[TextRange]) -> list[TextRange]:
        """The answers' `ranges` in `text` (from `StopTokens.closed`), each through its stop token."""
        return ranges if self._finds_stops else self.stops.extended(text, ranges)

    @cached_property
    def _finds_stops(self) -> bool:
        """Whether an answer holds its stop token as it is found. Raises UsageError if none follows it either."""
        text = self.template.attempt(EXCHANGE)
        if not text:
            return True
        ranges = self.finder.ranges(EXCHANGE, text, [1])
        if self.stops.is_trained(text, ranges):
            return True
        text = self.stops.closed(EXCHANGE.messages, text)
        if not self.stops.is_trained(text, self.stops.extended(text, ranges)):
            raise no_stop_token()
        return False


@dataclass(frozen=True, slots=True)
class Rendering:
    probed: ProbedTemplate
    conversation: Conversation
    """As the template was given it."""
    text: str
    """It still has its escapes."""

    @property
    def closed_text(self) -> str:
        """The text, with a stop token after the last answer."""
        return self.probed.stops.closed(self.conversation.messages, self.text)

    def ranges(self, turns: list[int]) -> list[TextRange]:
        """The places in `closed_text` of the messages numbered `turns`."""
        probed = self.probed
        ranges = probed.finder.ranges(self.conversation, self.text, turns)
        if probed.template.has_generation_tags and not is_plain(self.conversation.messages):
            check_tags(probed.template, self.conversation, self.text, turns, ranges)
        return probed.with_stops(self.closed_text, ranges)


class Renderer:
    def __init__(self, tokenizer: Tokenizer, options: Recipe) -> None:
        vocabulary = tokenizer.vocabulary
        self._templates = load_templates(vocabulary, options.chat_template, options.template_var)
        _check(self._templates[0])
        is_own = options.chat_template is None
        self.warnings = warnings_about(self._templates[0], vocabulary) if is_own else []
        self._fault = fault_of_variables(self._templates, options.template_var)
        """Why nothing may be rendered. It is raised only then, since a build from a store renders nothing."""
        if not (is_own or self._fault):
            self._fault = fault_of_markers(self._templates[0], vocabulary)
        self._tokens = [token.content for token in vocabulary.added]
        self.escaper = Escaper.of(tokenizer)
        self._probed_templates: dict[tuple[bool, str], ProbedTemplate] = {}
        described = [[template.text, template.variables] for template in self._templates]
        self.fingerprint = xxhash.xxh3_128_hexdigest(json.dumps(described, sort_keys=True).encode())

    def check_turns(self) -> None:
        """Refuse a template in which an answer cannot be found."""
        template = self._templates[0]
        try:
            finder = TurnFinder(template, self._tokens, with_tools=False)
            if text := template.attempt(EXCHANGE):
                finder.ranges(EXCHANGE, text, [1])
        except BadData as fault:
            raise Error(f"For one question and one answer, {fault}.") from None

    def _probed(self, conversation: Conversation) -> ProbedTemplate:
        if self._fault:
            raise UsageError(self._fault)
        with_tools = bool(conversation.tools)
        key = (with_tools, repr(conversation.variables))
        if key not in self._probed_templates:
            if len(self._probed_templates) == _MOST_SETUPS:
                self._probed_templates.clear()
            template = self._templates[with_tools]
            template = replace(template, variables=template.variables | conversation.variables)
            self._probed_templates[key] = ProbedTemplate(template, self._tokens, with_tools)
        return self._probed_templates[key]

    def render_plain(self, conversation: Conversation) -> Example | None:
        """The fast path for a plain conversation whose answers are all trained. None where it does not apply."""
        messages = conversation.messages
        if conversation.tools or conversation.variables or not is_plain(messages):
            return None
        if self.escaper.is_needed("\n".join([message["content"] for message in messages])):
            return None
        probed = self._probed(conversation)
        if not probed.supports_fast_path or (messages[0]["role"] == "system" and not probed.adapter.shows_system):
            return None
        text = probed.template.render(conversation)
        ranges = probed.finder.plain_ranges(messages, text)
        if not ranges:
            return None
        text = probed.stops.closed(messages, text)
        return self.escaper.restore(text, probed.with_stops(text, ranges), partial(text_of_turns, messages))

    def render(self, given: Conversation, remarks: set[str], *, prompt: bool = False) -> Rendering:
        """Render a conversation, and add to `remarks` what was changed. `prompt` adds the generation prompt."""
        escaped = self.escaper.escape(given)
        probed = self._probed(escaped)
        template = probed.template
        conversation = probed.adapter.adapt(escaped, remarks)
        text = template.render(conversation, prompt=prompt)
        check_omissions(template, conversation, text, remarks)
        remarks.update(template.changes_of_form(conversation.messages))
        for message in given.messages:
            if len(message) > 2 and message["role"] != "tool":
                unused = message.keys() - _USUAL_KEYS - template.keys
                remarks.update(remark(UNUSED_FIELD, f"a message's {key}") for key in unused)
        for name in given.variables:
            if name not in template.used_variables:
                remarks.add(remark(UNUSED_FIELD, f"chat_template_kwargs.{name}"))
        return Rendering(probed, conversation, text)


def _check(template: ChatTemplate) -> None:
    """Refuse a template that cannot render the simplest conversation."""
    exchange = [{"role": "user", "content": MARK}, {"role": "assistant", "content": MARK}]
    try:
        text = template.attempt(Conversation([{"role": "system", "content": "Help."}, *exchange]))
        text = text or template.render(Conversation(exchange))
    except BadData as error:
        raise Error(f"For one question and one answer, {error}. Mend it, or pass another --chat-template.") from None
    if MARK not in text:
        raise Error("The chat template prints no message's content. It should loop over `messages`.")
