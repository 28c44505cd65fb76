"""provenance/funnel.json: what became of each source's records, with the places of a few that were dropped.

Only the report reads it.
"""

import msgspec

from wdsbuild import storage
from wdsbuild.storage.sealed import decode_checked, with_checksum

FUNNEL = "provenance/funnel.json"

Excerpt = str | list[int]
"""The start of a document, as text or as ids."""


class Example(msgspec.Struct, omit_defaults=True):
    origin: str
    """As in "a.jsonl, record 7"."""
    detail: str | None
    is_copy: bool = False
    """If so, `detail` is the origin of the document that it matched."""
    # Only provenance of version 1 has these: the start of its text, and of the one that it matched.
    excerpt: Excerpt | None = None
    original: Excerpt | None = None


class Fate(msgspec.Struct):
    records: int = 0
    examples: list[Example] = []
    """The first few. For `filtered`, the first of each common detail."""
    details: dict[str, int] = {}
    """For `filtered`: how many records have each detail."""


class Funnel(msgspec.Struct):
    source: str
    fates: dict[str, Fate] = {}
    """By `kept`, or the ledger's reason."""


def encode(funnels: list[Funnel]) -> bytes:
    return msgspec.json.encode(with_checksum("funnels", funnels))


def load(folder: str) -> list[Funnel]:
    """Empty if the file is not there. Raises BadData if it is damaged."""
    data = storage.read_if_there(storage.join(folder, FUNNEL))
    return [] if data is None else decode_checked(data, "funnels", list[Funnel])
