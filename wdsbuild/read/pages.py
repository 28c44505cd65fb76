"""Which of a source's files are web pages or crawls, and which pages are strays among other data."""

import posixpath
from collections.abc import Sequence
from contextlib import closing, suppress

from wdsbuild import storage
from wdsbuild.errors import InputError, listing
from wdsbuild.read import filetypes
from wdsbuild.read.files import InputFile, StoredFile, by_origin
from wdsbuild.read.formats.html import HtmlFile
from wdsbuild.read.formats.warc import WarcRecords
from wdsbuild.read.parser import Parser


def _base_name(file: InputFile) -> str:
    return storage.basename(file.url or "") if isinstance(file, StoredFile) else ""


def is_page(file: InputFile) -> bool:
    return filetypes.is_page(_base_name(file))


def is_crawl(file: InputFile) -> bool:
    """Whether a file is named as a WARC or WET file, or as an archive of them."""
    named = filetypes.named(_base_name(file))
    return filetypes.WARC in (named.kind, named.holds)


def may_hold_pages(file: InputFile) -> bool:
    """Whether a file's name leaves open what is in it."""
    named = filetypes.named(_base_name(file))
    return isinstance(file, StoredFile) and named.kind in (None, filetypes.TAR, filetypes.ZIP) and not named.holds


def uses_extractor(files: Sequence[InputFile], parser: Parser) -> bool:
    """Whether any file is named as WARC or HTML, or else the first that may hold pages starts with some."""
    if any(is_crawl(file) and ".wet" not in _base_name(file).lower() for file in files):
        return True
    if not parser.reading.separator and any(map(is_page, files)):
        return True
    unknown = next((file for file in files if may_hold_pages(file) and file.stamp), None)
    if unknown:
        with suppress(InputError, StopIteration), closing(parser.chunks(unknown, peeking=True)) as chunks:
            return any(isinstance(item, HtmlFile | WarcRecords) for item in next(chunks).items)
    return False


def refuse_stray_pages(files: Sequence[InputFile]) -> None:
    """Refuse pages among other files, unless a folder or a pattern of their own gives them.

    A file or a folder that lies beside other inputs may be what a shell made of `data/*`.
    """
    others = [file for file in files if file.url and not is_page(file)]
    parents = {posixpath.dirname(file.name) for file in others if not file.found_in}
    for found_in, group in by_origin(files).items() if others else ():
        pages = list(filter(is_page, group))
        is_own = found_in and len(pages) == len(group)
        is_beside = found_in and "*" not in found_in and posixpath.dirname(found_in.rstrip("/")) in parents - {""}
        if pages and (is_beside or not is_own):
            pattern = posixpath.join(posixpath.dirname(pages[0].name), "*." + _base_name(pages[0]).partition(".")[2])
            raise InputError(
                "Web pages lie among other files, and may be a listing or a failed download: "
                f"{listing((file.name for file in pages), 3)}. To leave them out, name only the data. "
                f"To read them too, name them by a pattern in quotes, such as '{pattern}'."
            )
