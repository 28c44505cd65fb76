"""A record's fields by what they mean, and the check that none which decides what to train goes unused."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from wdsbuild.encode.chat.apis import MARKS, TurnSettings, converted_record, needs_converting
from wdsbuild.encode.chat.messages import has_media
from wdsbuild.encode.labels import LABELS, in_where, refuse_bad_label
from wdsbuild.errors import BadData, listing
from wdsbuild.options.layouts import LAYOUT_FIELDS, meaning_of
from wdsbuild.read.mappers import child, field, fold, is_null
from wdsbuild.read.remarks import ABSENT_FIELD, UNUSED_FIELD, remark

LAYOUTS = (
    "--chat reads messages, conversations, prompt and completion, instruction and output, question and response, "
    "or a list of turns in contents or input. "
    "For other fields, pass --field NAME=KEY, as in --field prompt=query, or reshape the records with --transform"
)

_WORSE_SIDE = re.compile(
    r"(.*_)?(rejected|reject|non_preferred|dispreferred)"
    r"(_(response|answer|output|completion|messages?|text|conversations?))?"
)


class FieldMap:
    """Where records have their fields: under the usual names, or where --field says.

    `handled` are the paths that other options use, such as --where. A turn's flags must agree with `train_on`.
    """

    def __init__(self, moved: Mapping[str, str], handled: Collection[str], train_on: str) -> None:
        self.train_on = train_on
        self.spelled = set(moved)
        """The names as --field gave them."""
        self.moved = {meaning_of(name): path for name, path in moved.items()}
        self.message_keys: dict[str, str] = {
            name: self.moved.pop(name) for name in ("role", "content") if name in self.moved
        }
        self.handled = {fold(key) for path in handled for key in (path, path.partition(".")[0])}
        self.named = {fold(key) for path in self.moved.values() for key in (path, path.partition(".")[0])}
        """The top-level fields that --field reads."""
        taken = {fold(path) for path in self.moved.values()}
        self.usual = {
            meaning: [name for name in names if name not in taken] for meaning, names in LAYOUT_FIELDS.items()
        }

    def expected_fields(self, *meanings: str) -> tuple[str, ...]:
        """The paths of which a usable file has at least one. The first meaning is the main one."""
        paths = ([self.moved[meaning]] if meaning in self.moved else self.usual[meaning] for meaning in meanings)
        converted = MARKS.get(meanings[0], ()) if meanings[0] not in self.moved else ()
        return tuple(dict.fromkeys(path for own in (*paths, converted) for path in own))


class Fields:
    """One record. A null counts as absent, because Parquet cannot leave a field out."""

    def __init__(self, record: object, map: FieldMap) -> None:
        if isinstance(record, list):
            record = {"messages": record}
        if not isinstance(record, Mapping):
            raise BadData(f"a conversation is a record with fields, not a {type(record).__name__}. {LAYOUTS}")
        if isinstance(request := record.get("input"), Mapping) and "messages" in request:  # OpenAI's pairs.
            is_named = any(path.startswith("input.") for path in map.moved.values())
            record = {**request, **{key: value for key, value in record.items() if is_named or key != "input"}}
        self.map = map
        self.remarks: set[str] = set()
        self.settings: TurnSettings | None = None
        """What the turns that were read say of the whole conversation."""
        self._keys = _keys_of(record)
        if needs_converting(record, self._keys):
            record = converted_record(record, map.named)
            self._keys = _keys_of(record)
        self._record: Mapping[Any, object] = record
        self._used: set[str] = set()

    @property
    def found(self) -> str:
        return listing(self._keys.values())

    @property
    def is_used_up(self) -> bool:
        """Whether there is no field left to take."""
        return not self.map.moved and self.settings is None and len(self._used) == len(self._keys)

    def name_of(self, meaning: str) -> str | None:
        """The path of the field with this meaning, if the record has it."""
        if path := self.map.moved.get(meaning):
            try:
                return None if is_null(field(self._record, path)) else path
            except KeyError:
                return None
        for name in self.map.usual[meaning]:
            if name in self._keys:
                return name
        return None

    def name_holding(self, value: object) -> str:
        """The path of the field from which `value` was taken."""
        meanings = (meaning for meaning in LAYOUT_FIELDS if self.peek(meaning) is value)
        return self.name_of(next(meanings, "messages")) or "messages"

    def peek(self, meaning: str) -> object:
        """The value of the field with this meaning, or None."""
        name = self.name_of(meaning)
        return None if name is None else field(self._record, name)

    def take(self, meaning: str) -> object:
        """As `peek`, and the field then counts as used."""
        name = self.name_of(meaning)
        if name is None:
            if meaning in self.map.moved:
                self.remarks.add(remark(ABSENT_FIELD, self.map.moved[meaning]))
            return None
        if meaning not in self.map.moved:
            self._used.add(name)
            return child(self._record, name)
        self._used |= {fold(name), fold(name.partition(".")[0])}
        return field(self._record, name)

    def refuse_pair(self) -> None:
        """Refuse a better and a worse answer, unless --field says which of them to train."""
        if "messages" in self.map.moved or "completion" in self.map.moved:
            return
        for name, key in self._unused():
            if _is_worse_side(name) and isinstance(value := self._record[key], str | list | Mapping) and value:
                raise BadData(
                    f"the record is a pair of answers (it has {key!r:.80}). Pass --preference; or to train on one "
                    "side, --field completion=chosen, or --field messages=chosen if that is a whole conversation"
                )

    def close(self) -> None:
        """Remark on the fields that were not taken. Refuse one that holds media, or labels the answer as bad."""
        for name, key in self._keys.items():
            if name not in self._used and has_media(name, self._record[key]):
                raise BadData(
                    f"the record has {key!r:.80}, but only its text would be trained. To leave such records out, pass "
                    f"--where 'not {in_where(key)}'. If the text stands alone, remove that field with --transform"
                )
        for name, key in self._unused():
            if name in LABELS:
                refuse_bad_label(key, self._record[key])
            self.remarks.add(_unused_remark(key))
        for path in self.map.moved.values():
            parent, _, _ = path.rpartition(".")
            with suppress(KeyError):
                if parent and isinstance(inner := field(self._record, parent), Mapping):
                    self.remarks.update(map(_unused_remark, self._unused_within(parent, inner)))

    def _unused_within(self, parent: str, fields: Mapping[str, object]) -> Iterator[str]:
        """The paths of those fields of an object that lie beside one that --field names."""
        for key, value in fields.items():
            path = f"{parent}.{key}"
            is_named = any(f"{own}.".startswith(f"{path}.") for own in self.map.moved.values())
            if not (is_named or is_null(value) or fold(path) in self.map.handled or fold(key) in self._used):
                yield path

    def _unused(self) -> Iterator[tuple[str, object]]:
        for name, key in self._keys.items():
            if name not in self._used and name not in self.map.handled:
                yield name, key


def _keys_of(record: Mapping[Any, object]) -> dict[str, object]:
    return {_folded(key): key for key, value in record.items() if not is_null(value)}


# Records mostly have the same keys, so what is worked out from a key is kept.
_folded = lru_cache(1024)(fold)
_is_worse_side = lru_cache(1024)(_WORSE_SIDE.fullmatch)


@lru_cache(1024)
def _unused_remark(key: object) -> str:
    return remark(UNUSED_FIELD, key)
