"""The Python lines that open a split with stock webdataset."""

import re
import shlex
from urllib.parse import quote, urlparse, urlsplit

from wdsbuild import storage
from wdsbuild.containers.base import StoredSplit

_PATTERN_SYNTAX = re.compile(r"[\\{}]|(?<=:):|(?<=[/\t\r\n])[#?]")
"""webdataset expands braces, splits a pattern at `::`, and takes one for a folder if `/` precedes its `#` or `?`."""
_URL_PATH_SYNTAX = "/%:@!$&'()*+,;="


def opening_lines(split: StoredSplit, ending: str) -> list[str]:
    """Lines that set `samples`. The split has a shard or more, whose names end in a number and `ending`."""
    pattern = _pattern(split, ending)
    opening = f"samples = wds.WebDataset({pattern!r}, shardshuffle=False).decode()"
    scheme = storage.scheme(split.url)
    if scheme in ("", "file", "http", "https"):
        return ["import webdataset as wds", opening]
    # webdataset has no handler for s3://, and its own for hf:// puts the user's token on curl's command line.
    handler = f"wds.gopen_schemes[{scheme!r}] = lambda url, *_: fsspec.open(url).open()"
    return ["import fsspec, webdataset as wds", handler, opening]


def _pattern(split: StoredSplit, ending: str) -> str:
    """The brace pattern of a split's shards."""
    last = len(split.shards) - 1
    numbers = f"{{000000..{last:06d}}}" if last else "000000"
    stem = split.shards[0].name.removesuffix(f"000000{ending}")
    start = _PATTERN_SYNTAX.sub(r"\\\g<0>", _start_of_urls(split.url, stem))
    return f"{start}{numbers}{ending}"


def _start_of_urls(folder: str, stem: str) -> str:
    """All that comes before a shard's number, in a form that webdataset can open."""
    if folder.startswith("~") or storage.scheme(folder) == "file":
        folder = storage.absolute(folder)
    start = storage.join(folder, stem)
    if storage.is_http(start):  # curl refuses spaces, and expands braces and brackets.
        address = urlsplit(start)
        return f"{address.scheme}://{address.netloc}{quote(address.path, _URL_PATH_SYNTAX)}"
    if storage.is_local(start) and urlparse(start).path != start:  # webdataset would open only that part.
        return f"pipe:cat -- {shlex.quote(start)}"
    return start
