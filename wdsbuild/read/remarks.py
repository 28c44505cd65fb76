"""The keys of the manifest's `ledger.remarks`, and the warnings and summary lines that are made from its counts.

A remark is a string that records how an example was made: a kind and a subject, such as "unused field: score".
The ledger counts the examples that have each.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby, islice

from wdsbuild.errors import listing, printable, redact

MAX_DETAILS = 200
MAX_REMARKS = 200
_LONGEST_SUBJECT = 80

ABSENT_FIELD = "absent field"
CHANGED = "changed"
LEFT_OUT = "left out"
MASKED = "masked"
UNUSED_FIELD = "unused field"

EARLIER_REASONING = f"{LEFT_OUT}: the reasoning of earlier turns"
MASKED_EMPTY_ANSWER = f"{MASKED}: an empty answer"
SPECIAL_AS_TEXT = "notice: special-token strings"
TEXT_PAIR = "notice: text pair"

_WARNINGS = {
    EARLIER_REASONING: (
        "lack the reasoning of earlier turns, which the chat template leaves out. To train it, pass --split-turns."
    ),
    SPECIAL_AS_TEXT: "hold a special token's string, which stays text. If they mean the token, pass --allow-special.",
}
_FAULTS = (LEFT_OUT, "notice", "ignored flag", "unknown role")
"""But for those named above, remarks of these kinds come only from stores of release 1.0. Each tells of a fault."""


def remark(kind: str, subject: object) -> str:
    return f"{kind}: {printable(redact(str(subject)))[:_LONGEST_SUBJECT]}"


def bounded(counts: Mapping[str, int]) -> dict[str, int]:
    """The first MAX_REMARKS in alphabetical order, which do not depend on the order in which counts are added up."""
    return dict(sorted(counts.items())[:MAX_REMARKS])


def bounded_details(counts: Mapping[str, int]) -> dict[str, int]:
    """As `bounded`, for the details of filtered records: the first MAX_DETAILS of each step.

    The step is the text before ": ". So a transform that gives each record its own reason hides no other step's.
    """
    ordered = sorted((detail.partition(": ")[0], detail) for detail in counts)
    by_step = groupby(ordered, key=lambda entry: entry[0])
    return {detail: counts[detail] for _, own in by_step for _, detail in islice(own, MAX_DETAILS)}


def of_kind(counts: Mapping[str, int], kind: str) -> dict[str, int]:
    """The counts of one kind, by subject."""
    start = f"{kind}: "
    return {key.removeprefix(start): count for key, count in counts.items() if key.startswith(start)}


def warning_lines(counts: Mapping[str, int]) -> Iterator[str]:
    for key, words in _WARNINGS.items():
        if key in counts:
            yield f"{counts[key]:,} of the examples {words}"
    sound = (*_WARNINGS, TEXT_PAIR)
    if faults := {key: count for key, count in counts.items() if key.startswith(_FAULTS) and key not in sound}:
        yield (
            f"A store holds examples that may train the wrong thing: {_counted(faults)}. "
            "Run `wdsbuild tokenize --overwrite` on its text, which mends or refuses them."
        )


def summary_lines(counts: Mapping[str, int]) -> Iterator[str]:
    """Lines for a summary."""
    if fields := of_kind(counts, UNUSED_FIELD):
        yield f"unused fields: {listing(fields, 30)}"
    if TEXT_PAIR in counts:
        yield (
            f"pairs of plain text got no chat template, as in TRL ({_examples(counts[TEXT_PAIR])}). "
            "If a field such as `prompt` holds a user's message, pass --field instruction=prompt"
        )
    titles = {
        MASKED: "masked",
        LEFT_OUT: "left out by the chat template",
        CHANGED: "changed to fit the chat template",
    }
    for kind, title in titles.items():
        if subjects := of_kind(counts, kind):
            yield f"{title}: {_counted(subjects)}"


def _counted(subjects: Mapping[str, int]) -> str:
    return listing((f"{subject} ({_examples(count)})" for subject, count in subjects.items()), 10)


def _examples(count: int) -> str:
    return f"{count:,} example{'' if count == 1 else 's'}"
