"""From a conversation to its text, with a remark for all that was changed on the way."""

import json
from dataclasses import dataclass, replace
from functools import cached_property, partial

import xxhash

from wdsbuild.encoders.chat import advice
from wdsbuild.encoders.chat.adapting import Adapter
from wdsbuild.encoders.chat.conversations import Conversation
from wdsbuild.encoders.chat.escaping import Escaper
from wdsbuild.encoders.chat.messages import REASONING_KEYS, WEIGHT
from wdsbuild.encoders.chat.omissions import check_omissions, check_tags, is_plain
from wdsbuild.encoders.chat.stops import EXCHANGE, Stops, no_stop_token
from wdsbuild.encoders.chat.template import MARK, ChatTemplate, load_templates
from wdsbuild.encoders.chat.turns import TurnFinder
from wdsbuild.encoders.masks import Example, TextRange
from wdsbuild.encoders.own_text import text_of_turns
from wdsbuild.errors import BadData, Error, UsageError
from wdsbuild.options.fields import Recipe
from wdsbuild.remarks import UNUSED_FIELD, remark
from wdsbuild.tokenizing.tokenizer import Tokenizer

_MOST_SETUPS = 64
_USUAL_KEYS = frozenset(("role", "content", "tool_calls", "tool_call_id", WEIGHT, *REASONING_KEYS))


class Setup:
    """A template with one set of variables, and what probing it has shown."""

    def __init__(self, template: ChatTemplate, tokens: list[str], with_tools: bool) -> None:
        self.template = template
        self.adapter = Adapter(template)
        self.stops = Stops(template, self.adapter, tokens)
        self._tokens = tokens
        self._with_tools = with_tools

    @cached_property
    def takes_plain_ones(self) -> bool:
        """Whether a plain conversation goes to the template as it is, and `TurnFinder.of_plain` may find its turns."""
        probe = [{"role": role, "content": "Text"} for role in ("system", "user", "assistant")]
        return not (self.template.has_generation_tags or any(self.template.changes_of_form(probe)))

    @cached_property
    def finder(self) -> TurnFinder:
        return TurnFinder(self.template, self._tokens, self._with_tools)

    def with_stops(self, text: str, ranges: list[TextRange]) -> list[TextRange]:
        """The answers' `ranges` in `text`, which `Stops.closed` gave, each through its stop token."""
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
    setup: Setup
    conversation: Conversation
    """As the template was given it."""
    text: str
    """It still has its escapes."""

    @property
    def closed_text(self) -> str:
        """The text, with a stop token after the last answer."""
        return self.setup.stops.closed(self.conversation.messages, self.text)

    def ranges(self, turns: list[int]) -> list[TextRange]:
        """The places in `closed_text` of the messages numbered `turns`."""
        setup = self.setup
        ranges = setup.finder.ranges(self.conversation, self.text, turns)
        if setup.template.has_generation_tags and not is_plain(self.conversation.messages):
            check_tags(setup.template, self.conversation, self.text, turns, ranges)
        return setup.with_stops(self.closed_text, ranges)


class Renderer:
    def __init__(self, tokenizer: Tokenizer, options: Recipe) -> None:
        vocabulary = tokenizer.vocabulary
        self._templates = load_templates(vocabulary, options.chat_template, options.template_var)
        _check(self._templates[0])
        is_own = options.chat_template is None
        self.warnings = advice.warnings_about(self._templates[0], vocabulary) if is_own else []
        self._fault = advice.fault_of_variables(self._templates, options.template_var)
        """Why nothing may be rendered. It is raised only then, since a build from a store renders nothing."""
        if not (is_own or self._fault):
            self._fault = advice.fault_of_markers(self._templates[0], vocabulary)
        self._tokens = [token.content for token in vocabulary.added]
        self.escaper = Escaper.of(tokenizer)
        self._setups: dict[tuple[bool, str], Setup] = {}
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

    def _setup(self, conversation: Conversation) -> Setup:
        if self._fault:
            raise UsageError(self._fault)
        with_tools = bool(conversation.tools)
        key = (with_tools, repr(conversation.variables))
        if key not in self._setups:
            if len(self._setups) == _MOST_SETUPS:
                self._setups.clear()
            template = self._templates[with_tools]
            template = replace(template, variables=template.variables | conversation.variables)
            self._setups[key] = Setup(template, self._tokens, with_tools)
        return self._setups[key]

    def render_plain(self, conversation: Conversation) -> Example | None:
        """The fast path for a plain conversation whose answers are all trained. None where it does not apply."""
        messages = conversation.messages
        if conversation.tools or conversation.variables or not is_plain(messages):
            return None
        if self.escaper.is_needed("\n".join([message["content"] for message in messages])):
            return None
        setup = self._setup(conversation)
        if not setup.takes_plain_ones or (messages[0]["role"] == "system" and not setup.adapter.shows_system):
            return None
        text = setup.template.render(conversation)
        ranges = setup.finder.of_plain(messages, text)
        if not ranges:
            return None
        text = setup.stops.closed(messages, text)
        return self.escaper.restore(text, setup.with_stops(text, ranges), partial(text_of_turns, messages))

    def render(self, given: Conversation, remarks: set[str], *, prompt: bool = False) -> Rendering:
        """Render a conversation, and add to `remarks` what was changed. `prompt` adds the generation prompt."""
        escaped = self.escaper.escape(given)
        setup = self._setup(escaped)
        template = setup.template
        conversation = setup.adapter.adapt(escaped, remarks)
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
        return Rendering(setup, conversation, text)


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
