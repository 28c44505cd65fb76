"""The table of the encoders."""

from collections.abc import Callable, Sequence

from wdsbuild.encoders.base import Encoder
from wdsbuild.encoders.characters import CharacterEncoder
from wdsbuild.encoders.examples import ExampleEncoder
from wdsbuild.encoders.pairs import PairEncoder
from wdsbuild.encoders.template import TemplatePicker
from wdsbuild.encoders.text import TextEncoder
from wdsbuild.options.fields import Recipe
from wdsbuild.tokenizing.tokenizer import Tokenizer


def _pairs(options: Recipe, tokenizer: Tokenizer, handled_fields: Sequence[str]) -> Encoder | None:
    if not options.preference:
        return None
    from wdsbuild.encoders.chat.pairs import PairPicker  # Only here, since importing Jinja takes time.

    return PairEncoder(tokenizer, PairPicker(tokenizer, options, handled_fields))


def _chat(options: Recipe, tokenizer: Tokenizer, handled_fields: Sequence[str]) -> Encoder | None:
    if not options.chat:
        return None
    from wdsbuild.encoders.chat.picker import ChatPicker

    return ExampleEncoder(tokenizer, ChatPicker(tokenizer, options, handled_fields), has_masks=True)


def _template(options: Recipe, tokenizer: Tokenizer, handled_fields: Sequence[str]) -> Encoder | None:
    picker = _template_picker(options, handled_fields)
    return ExampleEncoder(tokenizer, picker, has_masks=options.completion is not None) if picker else None


ENCODERS: list[Callable[[Recipe, Tokenizer, Sequence[str]], Encoder | None]] = [
    _pairs,
    _chat,
    _template,
    lambda options, tokenizer, handled_fields: TextEncoder(tokenizer),
]
"""Each gives its encoder, or None if the options do not ask for it. The first that gives one is used."""


def encoder_for(options: Recipe, tokenizer: Tokenizer | None, handled_fields: Sequence[str] = ()) -> Encoder:
    """The encoder that the options ask for, with its template checked. Without a tokenizer, text stays text.

    `handled_fields` are the paths that --where and --id-key use. The user has not overlooked those.
    """
    if tokenizer is not None:
        return next(encoder for make in ENCODERS if (encoder := make(options, tokenizer, handled_fields)))
    before, after = ("" if mark is None or mark == "none" else mark for mark in (options.bos, options.eos))
    return CharacterEncoder(
        "uint32" if options.concat_text else "uint8", before, after, _template_picker(options, handled_fields)
    )


def _template_picker(options: Recipe, handled_fields: Sequence[str]) -> TemplatePicker | None:
    if options.template is None:
        return None
    return TemplatePicker(
        options.template,
        options.completion,
        options.system_prompt,
        train_all=options.train_on == "all" or options.completion is None,
        allow_special=options.allow_special,
        handled_fields=handled_fields,
    )
