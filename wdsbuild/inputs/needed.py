"""The fields that steps need. Some records may lack one, but one that all lack is a mistake in its name."""

from collections.abc import Sequence
from dataclasses import replace

from wdsbuild.documents import Tally
from wdsbuild.errors import InputError, listing
from wdsbuild.inputs.batch import Batch
from wdsbuild.inputs.picking import as_fields, field, fields_of

_LISTED_RECORDS = 100
"""The fields of so many records of each batch are listed."""


def note_fields(batch: Batch, paths: Sequence[str], text_key: str) -> Batch:
    """The batch with `notes` of which of the fields its records have, and of what others they have instead."""
    notes = Tally()
    lacking = list(paths)
    positions = iter(batch.positions())

    def look_at(record: object) -> None:
        nonlocal lacking
        if not lacking:
            return
        is_listed = next(positions) < _LISTED_RECORDS
        fields = as_fields(record, text_key)
        found = [path for path in lacking if _has(fields, path)]
        lacking = [path for path in lacking if path not in found]
        others = list(fields_of(fields)) if lacking and is_listed else []
        if found or others:
            notes.add(Tally(found_fields=found, other_fields=others))

    batch, _ = batch.apply(look_at)
    return replace(batch, notes=notes)


def _has(record: object, path: str) -> bool:
    try:
        field(record, path)
    except KeyError:
        return False
    return True


def lacking_fields(paths: Sequence[str], tally: Tally) -> str | None:
    """Which of the fields none of the records had, in words; or None if each was there."""
    lacking = [f'"{path}"' for path in paths if path not in tally.found_fields]
    if not lacking or not tally.read:
        return None
    return f"{' or '.join(lacking)}, which --where uses (found: {listing(tally.other_fields, 30) or 'no fields'})"


def refuse_lacking_fields(paths: Sequence[str], tally: Tally, inputs: str) -> None:
    """`tally` is of all the records of `inputs`."""
    if lacking := lacking_fields(paths, tally):
        raise InputError(f"No record of {inputs} has the field {lacking}. Mend the name; if it is a text, quote it.")
