"""What the formats share in decoding records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from wdsbuild.errors import SURROGATE, BadData
from wdsbuild.long_text import LONG_BYTES, LongText, Text
from wdsbuild.read.chunks import Fragment
from wdsbuild.read.mappers import Struct


@dataclass(slots=True)
class MayHaveSurrogates:
    """A record that may hold lone surrogates."""

    record: object


@dataclass(slots=True)
class NoDocument:
    """A record that its format drops, such as a crawl's error page. The ledger counts it under `reason`."""

    record: dict[str, object]
    """The fields that it has all the same."""
    reason: str
    detail: str | None = None


def records(fragment: Fragment, text_key: str | None = None) -> Iterator[tuple[int, object]]:
    """Each record, with its position, as `Fragment.records` describes."""
    return fragment.records(text_key)


def all_texts(fragment: Fragment, text_key: str) -> Sequence[Text | None] | None:
    """The text of every record, decoded in one call. None unless each has a string or null exactly at `text_key`."""
    try:
        return fragment.texts(text_key)
    except UnicodeError:
        return None


def from_utf8(data: bytes | bytearray | memoryview) -> Text:
    """A very long text stays in UTF-8, so that it is never one `str`. Raises UnicodeError."""
    return str(data, "utf-8") if len(data) <= LONG_BYTES else LongText(data)


def replace_surrogates(value: object) -> tuple[object, int]:
    """`value` with U+FFFD for each lone surrogate at any depth, and how many there were."""
    count = 0

    def clean(item: object) -> object:
        nonlocal count
        if isinstance(item, str):
            if item.isascii() or not SURROGATE.search(item):
                return item
            paired = item.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
            item, found = SURROGATE.subn("\ufffd", paired)
            count += found
            return item
        if isinstance(item, Mapping):
            kind = Struct if isinstance(item, Struct) else dict
            return kind(zip(map(clean, item), map(clean, item.values())))
        return list(map(clean, item)) if isinstance(item, list | tuple) else item

    return clean(value), count


def too_deep() -> BadData:
    return BadData("the record is nested too deeply. Flatten it")
