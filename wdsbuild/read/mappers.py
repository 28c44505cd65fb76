"""Mappers, which map a record to the content that is encoded, and the look-up of a field by its path."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from wdsbuild.errors import BadData, listing
from wdsbuild.long_text import LongText, Text
from wdsbuild.read.documents import Content, Skip

Name = TypeVar("Name")

TOKENIZED = "It is tokenized already, and ids cannot be read. Give the text that it was made of"

_MOST_INNER_FIELDS = 10
_ID_FIELDS = ("input_ids", "token_ids", "prompt_ids")


class Struct(dict[object, object]):
    """An Arrow struct that has nulls. Each may stand for a key that only other rows have."""


class Mapper(Protocol):
    """Takes from a record what is to be encoded, and tells a file's reader which fields that needs."""

    @property
    def expected_fields(self) -> tuple[str, ...]:
        """Fields, or dotted paths, of which a usable file has at least one. Empty if any record will do."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The top-level fields that are used. None for all."""

    @property
    def advice(self) -> str:
        """What a user should do about a file that has none of the expected fields."""

    def __call__(self, record: object, /) -> Content:
        """Raises Skip, or BadData for a record that is wrong."""


@dataclass(frozen=True)
class TextMapper:
    """Takes a record's text. A bare string is its own text, and a list of paragraphs is joined by blank lines."""

    text_key: str = "text"

    @property
    def expected_fields(self) -> tuple[str, ...]:
        return (self.text_key,)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.text_key.partition(".")[0], self.text_key)))

    @property
    def advice(self) -> str:
        return "Pass --text-key with the field that holds the text, or --chat or --template for fine-tuning data."

    def __call__(self, record: object, /) -> Text:
        text = record
        if isinstance(record, Mapping):
            try:
                text = field(record, self.text_key)
            except KeyError:
                raise Skip("missing") from None
        elif not isinstance(record, str | bytes | LongText) and not is_null(record):
            advice = TOKENIZED if _is_ids(record) else "Mend or remove it"
            raise BadData(f"the record is {_kind_of(record)}, not an object or a string. {advice}")
        if is_null(text):
            raise Skip("null")
        if isinstance(text, list | tuple) and all(isinstance(paragraph, str) for paragraph in text):
            text = "\n\n".join(text)
        elif isinstance(text, bytes):
            try:
                text = text.decode()
            except UnicodeError:
                raise not_text() from None
        if not isinstance(text, str | LongText):
            raise BadData(
                f'"{self.text_key}" is {_kind_of(text)}, not text. {TOKENIZED if _is_ids(text) else self.advice}'
            )
        if not text:
            raise Skip("empty")
        return text


@dataclass(frozen=True)
class WholeRecord:
    fields: dict[str, object]
    text: str
    """Empty if it has none."""
    routed_by = None
    remarks: frozenset[str] = frozenset()

    @property
    def own_text(self) -> str:
        return self.text

    def __len__(self) -> int:
        return len(self.text)


@dataclass(frozen=True)
class RecordMapper:
    """Takes a whole record. As TextMapper does, it skips one whose text is empty or null."""

    text_key: str
    expected_fields = ()
    columns = None
    advice = ""

    def __call__(self, record: object, /) -> WholeRecord:
        try:
            text = str(TextMapper(self.text_key)(record))
        except Skip as skip:
            if skip.reason != "missing":
                raise
            text = ""
        return WholeRecord(dict(record) if isinstance(record, Mapping) else {self.text_key: text}, text)


@dataclass(frozen=True)
class Projection:
    """Stands in for a mapper while a file is cut, and asks for the fields that the steps and --id-key read too."""

    mapper: Mapper
    expected_fields: tuple[str, ...]
    columns: tuple[str, ...] | None
    needed: tuple[str, ...] = ()
    """The paths that the file should have, beside one of the expected fields."""

    @classmethod
    def of_all_fields(cls, mapper: Mapper) -> "Projection":
        """For records that are rewritten before the mapper sees them. All fields are read, and none is required."""
        return cls(mapper, (), None)

    @property
    def advice(self) -> str:
        return self.mapper.advice

    def __call__(self, record: object, /) -> Content:
        return self.mapper(record)


def without_fields(mapper: Mapper) -> Mapper:
    """The mapper itself, if a Projection stands in for it."""
    return mapper.mapper if isinstance(mapper, Projection) else mapper


def wanted(names: Iterable[Name], mapper: Mapper) -> list[Name]:
    """Which top-level fields to read. All, if a needed one is lacking, so that an error can list them."""
    names = list(names)
    needed = mapper.needed if isinstance(mapper, Projection) else ()
    if mapper.columns is None or not all(matching(names, [path]) for path in needed):
        return names
    return matching(names, mapper.columns)


def as_fields(record: object, text_key: str) -> object:
    """A record as a user's expression or function sees it: a bare text becomes the field `text_key`."""
    return {text_key: record} if isinstance(record, str) else record


def text_key_of(mapper: Mapper) -> str | None:
    """The path of the one string that the mapper takes, if that is all it does."""
    return mapper.text_key if type(mapper) is TextMapper else None


def not_text() -> BadData:
    return BadData("the text is not valid UTF-8, or not in the encoding given. Pass its --encoding, such as cp1252")


def field(record: object, path: str) -> object:
    """The value at a dotted path. A key may differ in case or have spaces round it, and a number indexes a list.

    Raises KeyError if there is none, and BadData if several keys fit equally well.
    """
    value = record
    try:
        for step in path.split("."):
            value = child(value, step)
    except KeyError:
        if "." not in path:
            raise
        return child(record, path)
    return value


def value_at(record: object, path: str) -> object:
    """As `field`, but None if there is none."""
    try:
        return field(record, path)
    except KeyError:
        return None


def values_at(records: Sequence[Any], path: str) -> list[Any]:
    """`value_at` of each record. It is quick where they are dictionaries that spell their keys as the path does."""
    values = list(records)
    for step in path.split("."):
        if set(map(type, values)) != {dict}:
            return [value_at(record, path) for record in records]
        try:
            values = list(map(itemgetter(step), values))
        except KeyError:
            others = set().union(*values) - {step}
            if "." in path or matching(others, [step]):
                return [value_at(record, path) for record in records]
            return [value.get(step) for value in values]
    return values


def fields_of(record: object) -> Iterator[str]:
    """The top-level fields, and those one level down."""
    if isinstance(record, Mapping):
        if not record:
            yield "{}"
        for key, value in record.items():
            if isinstance(value, Mapping) and 0 < len(value) <= _MOST_INNER_FIELDS:
                yield from (f"{key}.{inner}" for inner in value)
            else:
                yield str(key)


def fold(key: object) -> str:
    """A key in lower case, without the spaces round it."""
    return str(key).strip().casefold()


def matching(names: Iterable[Name], paths: Iterable[str]) -> list[Name]:
    """Those top-level names through which `field` may reach one of `paths`."""
    wanted = {fold(key) for path in paths for key in (path, path.partition(".")[0])}
    return [name for name in names if fold(name) in wanted]


class NoText(BadData):
    """A file has none of the fields that the mapper expects."""


def no_text(fields: Iterable[object], mapper: Mapper) -> NoText:
    """The fault of a file that has none of the fields that the mapper expects."""
    paths = " or ".join(f'"{path}"' for path in mapper.expected_fields)
    names = list(fields)
    found = listing(names, 30) or "no fields"
    if matching(names, _ID_FIELDS):
        return NoText(f"no {paths} field (found: {found}). {TOKENIZED}. If another field has that: {mapper.advice}")
    return NoText(f"no {paths} field (found: {found}). {mapper.advice} If it is no data, leave it out, as with a glob")


def child(value: object, key: str) -> object:
    """One step of `field`."""
    if isinstance(value, Mapping):
        if key in value:
            return value[key]
        folded = fold(key)
        close = [name for name in value if fold(name) == folded]
        if len(close) > 1:
            raise BadData(f'"{key}" could be any of {listing(map(repr, close))}. Name one of them exactly')
        if close:
            return value[close[0]]
    elif isinstance(value, list | tuple) and key.isdecimal() and int(key) < len(value):
        return value[int(key)]
    raise KeyError(key)


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)  # pandas writes NaN for no value.


def _is_ids(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is int for item in value)


def _kind_of(value: object) -> str:
    if isinstance(value, Mapping):
        return "an object"
    return "a number" if type(value) in (int, float) else f"a {type(value).__name__}"
