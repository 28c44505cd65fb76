"""provenance/funnel.json: what became of each source's records, with the places of a few that were dropped.

Only the report reads it.
"""

import msgspec
import xxhash

from wdsbuild import storage
from wdsbuild.errors import BadData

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
    """The first few."""


class Funnel(msgspec.Struct):
    source: str
    fates: dict[str, Fate] = {}
    """By `kept`, or the ledger's reason."""


class _Checked(msgspec.Struct):
    xxh3: str
    funnels: msgspec.Raw


def encode(funnels: list[Funnel]) -> bytes:
    data = msgspec.json.encode(funnels)
    return msgspec.json.encode(_Checked(xxhash.xxh3_64_hexdigest(data), msgspec.Raw(data)))


def load(folder: str) -> list[Funnel]:
    """Empty if the file is not there. Raises BadData if it is damaged."""
    data = storage.read_if_there(storage.join(folder, FUNNEL))
    if data is None:
        return []
    try:
        checked = msgspec.json.decode(data, type=_Checked)
        if xxhash.xxh3_64_hexdigest(bytes(checked.funnels)) != checked.xxh3:
            raise BadData("it fails its checksum")
        return msgspec.json.decode(checked.funnels, type=list[Funnel])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadData(f"it is not as expected ({error})") from None
