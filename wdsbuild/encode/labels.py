"""Fields that label a record's answer as a good or a bad one, as in KTO data."""

from wdsbuild.errors import BadData
from wdsbuild.read.mappers import fold

LABELS = ("label", "labels", "kto_tag", "kto_label", "good", "is_good", "desirable", "is_desirable", "thumbs_up")
_BAD = {"false", "0", "0.0", "-1", "-1.0", "no", "bad", "rejected", "undesirable"}


def refuse_bad_label(key: object, label: object) -> None:
    """Raise BadData if `label`, the value of the field `key`, says that the answer is a bad one."""
    # A list has a label for each step of the answer.
    if any(step is False for step in label) if isinstance(label, list) else fold(label) in _BAD:
        name = in_where(key)
        raise BadData(
            f"the record's {key} is {label!r:.40}, so its answer may be a bad one. Say which records to "
            f"train on: --where '{name} == true' for the good ones, or --where '{name} is defined'"
        )


def in_where(key: object) -> str:
    """A field as --where names it, within a shell's single quotes."""
    return str(key) if str(key).isidentifier() else f'_["{key}"]'
