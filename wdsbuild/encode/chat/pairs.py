"""--preference: a record becomes a prompt with a better and a worse answer, as TRL's DPOTrainer prepares them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from wdsbuild.encode.chat.anchors import common_prefix
from wdsbuild.encode.chat.conversations import (
    answer_of,
    as_context,
    is_empty_answer,
    is_whole,
    prompt_of,
    repeats,
    turns_in,
    with_record_fields,
)
from wdsbuild.encode.chat.escaping import Escaper
from wdsbuild.encode.chat.fields import FieldMap, Fields
from wdsbuild.encode.chat.messages import WEIGHT, Message, text_of
from wdsbuild.encode.chat.renderer import Renderer
from wdsbuild.encode.chat.template import NoTemplate
from wdsbuild.encode.examples import Pair
from wdsbuild.encode.masks import EMPTY_ANSWER, Example
from wdsbuild.encode.own_text import text_of_turns, text_of_values
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData
from wdsbuild.options.table import Recipe
from wdsbuild.read.documents import Skip
from wdsbuild.read.remarks import SPECIAL_AS_TEXT, TEXT_PAIR

_LAYOUTS = "--preference reads chosen and rejected. For other fields, pass --field chosen=KEY --field rejected=KEY"


class PairMapper:
    columns = None
    advice = f"{_LAYOUTS}."

    def __init__(self, tokenizer: Tokenizer, options: Recipe, handled_fields: Sequence[str]) -> None:
        self._system_prompt = options.system_prompt
        self._map = FieldMap(options.field, handled_fields, options.train_on)
        self._eos = tokenizer.vocabulary.roles.get("eos_token")
        self.expected_fields = self._map.expected_fields("chosen", "rejected")
        self._renderer: Renderer | str
        """Or why there is none. Pairs of plain text need none."""
        try:
            self._renderer = Renderer(tokenizer, options)
            self._escaper = self._renderer.escaper
            self.fingerprint = self._renderer.fingerprint
            self.warnings = self._renderer.warnings
        except NoTemplate as error:
            self._renderer = str(error).rstrip(".")
            self._escaper = Escaper.of(tokenizer)
            self.fingerprint = "no template"
            self.warnings = []

    def __call__(self, record: object, /) -> Pair:
        try:
            fields = Fields(record, self._map)
            # In ms-swift's layout, the chosen side is the conversation itself.
            is_given = fields.name_of("chosen") or "chosen" in self._map.moved
            sides = [fields.take("chosen" if is_given else "messages"), fields.take("rejected")]
            if None in sides:
                missing = "chosen" if sides[0] is None else "rejected"
                raise BadData(f"no {missing} answer among the fields (found: {fields.found}). {_LAYOUTS}")
            pair = self._of_text(fields, sides) or self._of_messages(fields, sides)
            fields.close()
        except RecursionError:
            raise BadData("the conversation is nested too deeply") from None
        if pair.chosen.literals or pair.rejected.literals:
            fields.remarks.add(SPECIAL_AS_TEXT)
        if pair.chosen.text == pair.rejected.text:
            raise Skip("equal_sides")
        return replace(pair, remarks=frozenset(fields.remarks))

    def _of_text(self, fields: Fields, sides: Sequence[object]) -> Pair | None:
        """The pair of a record in TRL's standard layout, which has no messages. None for any other."""
        name = fields.name_of("prompt")
        is_trls = "prompt" in self._map.spelled if "prompt" in self._map.moved else name in ("prompt", None)
        if not is_trls or (name and self._system_prompt is not None) or (not name and fields.name_of("messages")):
            return None
        prompt = fields.take("prompt")
        if any(turns_in(value) is not None for value in (prompt, *sides)):
            return None
        if self._eos is None:
            raise BadData("a pair of plain text ends with the tokenizer's EOS, and it names none")
        eos = self._eos
        chosen, rejected = (_without_ending(text_of(side), eos) for side in sides)
        if not chosen.strip():
            raise Skip(EMPTY_ANSWER)
        if prompt is None:
            start = common_prefix(chosen, rejected)
            if not start or fields.name_of("input"):
                raise BadData(
                    f"the pair has no prompt (found: {fields.found}). Name it, as in --field instruction=input"
                )
            if self._system_prompt is not None:
                raise BadData("the pair is plain text without a prompt, so --system-prompt has no place in it")
            prompt = (
                chosen[:start].removesuffix(" ") if start < min(len(chosen), len(rejected)) else chosen[: start - 1]
            )
        else:
            chosen, rejected = (text_of(prompt) + side for side in (chosen, rejected))
        if not isinstance(self._renderer, str):
            fields.remarks.add(TEXT_PAIR)

        def example(text: str, ending: str) -> Example:
            return self._escaper.restore(self._escaper.escape_text(text) + ending, None)

        prompt = text_of(prompt)
        own_text = partial(text_of_values, [chosen, rejected[len(prompt) :]])
        return Pair(example(prompt, ""), example(chosen, eos), example(rejected, eos), own_text, gets_bos=True)

    def _of_messages(self, fields: Fields, sides: Sequence[object]) -> Pair:
        renderer = self._renderer
        if isinstance(renderer, str):
            raise BadData(renderer)
        chosen, rejected = (answer_of(side, fields) for side in sides)
        if not (chosen and rejected):
            raise BadData("a side of the pair has no messages")
        if not any(message["role"] == "assistant" for message in chosen):
            raise BadData(f"the chosen side has no answer (found: {fields.found}). {_LAYOUTS}")
        is_implicit = is_whole(chosen) and not fields.name_of("prompt")
        prompt = None if is_implicit else prompt_of(fields)
        if is_implicit and not is_whole(rejected):  # It takes the place of the last answer.
            rejected = chosen[:-1] + rejected
        if prompt is None or (repeats(chosen, prompt) and repeats(rejected, prompt)):
            start = min(common_prefix(chosen, rejected), len(chosen) - 1, len(rejected) - 1)
            prompt = as_context(chosen[:start])
            chosen = chosen[start:]
            rejected = rejected[start:]
        elif is_whole(chosen) and is_whole(rejected) and prompt[-1:] and prompt[-1]["role"] == "user":
            raise BadData("chosen and rejected are whole conversations, but do not hold the record's prompt")
        if not prompt:
            raise BadData("the pair has no prompt, and its sides start with no message in common")
        if any(message.get(WEIGHT) == 0 for message in (*chosen, *rejected)):
            raise BadData(
                "a turn in a side of the pair is masked, but both sides are trained whole. "
                "Move it into the prompt, or remove its flag, with --transform"
            )
        if any(map(is_empty_answer, chosen)):
            raise Skip(EMPTY_ANSWER)
        context = with_record_fields(prompt, fields, self._system_prompt)

        def example(answer: list[Message]) -> Example:
            conversation = context.with_messages(context.messages + answer)
            remarks = fields.remarks if answer else set()
            rendering = renderer.render(conversation, remarks, prompt=not answer)
            return self._escaper.restore(rendering.closed_text if answer else rendering.text, None)

        own_text = partial(text_of_turns, prompt + chosen + rejected)
        return Pair(example([]), example(chosen), example(rejected), own_text)


def _without_ending(text: str, eos: str) -> str:
    """`text` without the EOS that it ends with, and any white space after that."""
    return text.rstrip().removesuffix(eos) if text.rstrip().endswith(eos) else text
