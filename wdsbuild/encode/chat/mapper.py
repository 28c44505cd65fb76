"""--chat: a record becomes a conversation, which a chat template renders."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from wdsbuild.encode.chat.conversations import Conversation, conversation_of, is_empty_answer
from wdsbuild.encode.chat.fields import LAYOUTS, FieldMap, Fields
from wdsbuild.encode.chat.messages import WEIGHT, Message
from wdsbuild.encode.chat.renderer import Renderer
from wdsbuild.encode.masks import EMPTY_ANSWER, Example
from wdsbuild.encode.own_text import text_of_turns
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData
from wdsbuild.options.table import Recipe
from wdsbuild.read.documents import Several, Skip
from wdsbuild.read.remarks import MASKED_EMPTY_ANSWER, SPECIAL_AS_TEXT


class ChatMapper:
    """Renders a record as an Example; or with --split-turns, as one for each answer."""

    columns = None
    advice = f"{LAYOUTS}."

    def __init__(self, tokenizer: Tokenizer, options: Recipe, handled_fields: Sequence[str]) -> None:
        self._options = options
        self._map = FieldMap(options.field, handled_fields, options.train_on)
        self._renderer = Renderer(tokenizer, options)
        self.expected_fields = self._map.expected_fields("messages", "prompt", "chosen")
        self.fingerprint = self._renderer.fingerprint
        self.warnings = self._renderer.warnings
        if options.train_on != "all":
            self._renderer.check_turns()

    def __call__(self, record: object, /) -> Example | Several:
        try:
            fields = Fields(record, self._map)
            fields.refuse_pair()
            conversation = conversation_of(fields, self._options.system_prompt)
            fields.close()
            if not conversation.messages:
                raise Skip("empty")
            if any(map(is_empty_answer, conversation.messages)):
                conversation = self._masking_empty_answers(conversation)
                fields.remarks.add(MASKED_EMPTY_ANSWER)
            if self._options.split_turns:
                return self._turn_by_turn(conversation, fields.remarks)
            return self._example(conversation, fields.remarks)
        except RecursionError:
            raise BadData("the conversation is nested too deeply") from None

    def _masking_empty_answers(self, conversation: Conversation) -> Conversation:
        """The conversation with its empty answers masked. Raises Skip if that cannot be done, or leaves nothing."""
        messages = [one | {WEIGHT: 0} if is_empty_answer(one) else one for one in conversation.messages]
        turns = _trained_turns(messages)
        train_on = self._options.train_on
        if not turns or train_on == "all" or (train_on == "last" and _last_answer(messages) not in turns):
            raise Skip(EMPTY_ANSWER)
        return conversation.with_messages(messages)

    def _example(self, conversation: Conversation, remarks: set[str]) -> Example:
        train_on = self._options.train_on
        if train_on == "assistant" and (example := self._renderer.render_plain(conversation)):
            return replace(example, remarks=frozenset(remarks)) if remarks else example
        if train_on == "last":
            conversation = _training_only(conversation, _last_answer(conversation.messages))
        rendering = self._renderer.render(conversation, remarks)
        ranges = None if train_on == "all" else rendering.ranges(_trained_turns(rendering.conversation.messages))
        own_text = partial(text_of_turns, conversation.messages)
        example = self._renderer.escaper.restore(rendering.closed_text, ranges, own_text)
        if example.literals:
            remarks.add(SPECIAL_AS_TEXT)
        return replace(example, remarks=frozenset(remarks)) if remarks else example

    def _turn_by_turn(self, conversation: Conversation, remarks: set[str]) -> Example | Several:
        messages = conversation.messages
        examples = []
        for turn in _trained_turns(messages):
            so_far = _training_only(conversation.with_messages(messages[: turn + 1]), turn)
            examples.append(self._example(so_far, set(remarks)))
        if not examples:
            return self._example(conversation, remarks)  # The ledger counts it as having nothing to train.
        whole = examples[-1].text
        return Several([replace(example, routed_by=whole) for example in examples], whole)


def _trained_turns(messages: list[Message]) -> list[int]:
    return [turn for turn, message in enumerate(messages) if message.get(WEIGHT, message["role"] == "assistant")]


def _last_answer(messages: list[Message]) -> int | None:
    return max((turn for turn, message in enumerate(messages) if message["role"] == "assistant"), default=None)


def _training_only(conversation: Conversation, only: int | None) -> Conversation:
    """The conversation with every turn masked but one."""
    others = set(_trained_turns(conversation.messages)) - {only}
    numbered = enumerate(conversation.messages)
    return conversation.with_messages([one | {WEIGHT: 0} if turn in others else one for turn, one in numbered])
