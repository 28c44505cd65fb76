"""What the report shows of each source's funnel."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from typing import NamedTuple

import msgspec

from wdsbuild.dataset.provenance.funnel import Example, Excerpt, Funnel
from wdsbuild.documents import Origin, Skip
from wdsbuild.errors import BadData, redact
from wdsbuild.inputs.picking import TextPicker
from wdsbuild.inputs.places import Located, Unreachable, records_at

_EXCERPT_CHARACTERS = 600
_MOST_BYTES = 256 << 20
"""How far into a file an example is looked for."""

_STAGES = (
    "bad_record", "filtered", "missing", "null", "empty", "too_short", "contaminated", "over_limit", "no_tokens",
    "too_long", "nothing_to_train", "duplicate", "in_other_split", "near_duplicate", "trained_before", "excluded",
    "held_out_before", "not_sampled",
)  # fmt: skip
"""The reasons, in the order in which a build applies them."""

Marked = list[tuple[str, bool]]
"""A text in stretches, each with whether the text beside it lacks that."""


class Stage(NamedTuple):
    reason: str
    dropped: int
    left: int
    dropped_percent: float
    left_percent: float


class ExampleView(NamedTuple):
    """An example. `original` is empty unless it is a copy."""

    origin: str
    detail: str | None
    text: Marked
    original: Marked
    unreachable: str | None
    """Why a text is not shown."""


class FunnelView(NamedTuple):
    source: str
    read: int
    stages: list[Stage]
    examples: dict[str, list[ExampleView]]


_Texts = Mapping[str, str | Unreachable]
"""The starts of records, by their origins."""


def shown_funnels(
    funnels: Sequence[Funnel], inputs: Sequence[Sequence[Located]], decode: Callable[[Sequence[int]], str]
) -> list[FunnelView]:
    """`inputs` says where the inputs of each source lay. The texts of the examples are read from there."""
    shown = []
    for number, funnel in enumerate(funnels):
        examples = [example for fate in funnel.fates.values() for example in fate.examples]
        own = _read([one.origin for one in examples], inputs[number] if number < len(inputs) else [])
        # A copy's original may be in any source.
        everywhere = [located for source in inputs for located in source] if all(inputs) else []
        originals = _read([one.detail for one in examples if one.is_copy and one.detail], everywhere)
        shown.append(_funnel_view(funnel, partial(_example_view, own, originals, decode)))
    return shown


def _read(origins: Sequence[str], inputs: Sequence[Located]) -> _Texts:
    places = {}
    for origin in origins:
        file, _, number = origin.rpartition(", record ")
        places[origin] = Origin(file, int(number)) if number.isdecimal() else Origin("", 0)
    found = records_at(inputs, places.values(), _MOST_BYTES)
    text_keys = [located.text_key for located in inputs if located.text_key]
    return {origin: _start_of(found[place], text_keys) for origin, place in places.items()}


def _start_of(record: object, text_keys: Sequence[str]) -> str | Unreachable:
    """The start of a record's text; or of its JSON, if it has none."""
    if isinstance(record, Unreachable):
        return record
    for key in text_keys:
        with suppress(Skip, BadData):
            return redact(TextPicker(key)(record)[:_EXCERPT_CHARACTERS])
    if isinstance(record, str | BadData):
        return redact(str(record)[:_EXCERPT_CHARACTERS])
    try:
        return redact(msgspec.json.encode(record, enc_hook=str).decode()[:_EXCERPT_CHARACTERS])
    except (TypeError, ValueError, RecursionError):
        return Unreachable("it cannot be written as JSON")


def _funnel_view(funnel: Funnel, show: Callable[[Example], ExampleView]) -> FunnelView:
    read = left = sum(fate.records for fate in funnel.fates.values())
    reasons = [
        reason for reason in dict.fromkeys([*_STAGES, *funnel.fates]) if reason in funnel.fates.keys() - {"kept"}
    ]
    stages = []
    examples = {}
    for reason in reasons:
        fate = funnel.fates[reason]
        left -= fate.records
        label = reason.replace("_", " ")
        stages.append(Stage(label, fate.records, left, 100 * fate.records / read, 100 * left / read))
        if fate.examples:
            examples[label] = list(map(show, fate.examples))
    return FunnelView(funnel.source, read, stages, examples)


def _example_view(
    own: _Texts, originals: _Texts, decode: Callable[[Sequence[int]], str], example: Example
) -> ExampleView:
    def stored(excerpt: Excerpt | None) -> str | None:
        return decode(excerpt) if isinstance(excerpt, list) else excerpt

    text = stored(example.excerpt) or own[example.origin]
    original = originals[example.detail] if example.is_copy and example.detail else stored(example.original)
    if isinstance(text, Unreachable):
        return ExampleView(example.origin, example.detail, [], [], f"Its text cannot be shown: {text.why}")
    if isinstance(original, str):
        return ExampleView(example.origin, example.detail, *_compared(text, original), None)
    why = f"The text that it matched cannot be shown: {original.why}" if original else None
    return ExampleView(example.origin, example.detail, [(text, False)] if text else [], [], why)


def _compared(one: str, other: str) -> tuple[Marked, Marked]:
    """Both texts, with their differences marked.

    >>> _compared("a red fox", "a fox")
    ([('a ', False), ('red ', True), ('fox', False)], [('a ', False), ('', True), ('fox', False)])
    """
    ours, theirs = (re.findall(r"[A-Za-z0-9]+ ?|.", text, re.DOTALL) for text in (one, other))
    changes = SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
    return (
        [("".join(ours[start:stop]), kind != "equal") for kind, start, stop, _, _ in changes],
        [("".join(theirs[start:stop]), kind != "equal") for kind, _, _, start, stop in changes],
    )
