"""Noticing a text file that would be read as one document, but looks like many."""

import re
import shlex
from contextlib import suppress

from wdsbuild.errors import BadData, InputError
from wdsbuild.read import filetypes
from wdsbuild.read.chunks import CHUNK_BYTES, ByteCounter
from wdsbuild.read.files import StoredFile
from wdsbuild.read.formats.base import OpenFile
from wdsbuild.read.formats.plaintext import BLANK, LINE
from wdsbuild.read.unwrap.streams import ByteReader, decompressed

LARGER_THAN_A_BOOK = 8 << 20
FEW_FILES = 10

_MANY_MARKERS = 100
_HEAD_BYTES = 1 << 20
_MANY_LINES = 100
_MANY_GAPS = 20
_NARROWEST_PAGE = 55
_WIDEST_PAGE = 100
"""The range of widths at which books are wrapped, in characters."""
_LINES_IN_A_CHAPTER = 5
"""The least average. Headings that come more often start documents."""
_SURE_MARKERS = (b"<|endoftext|>", b"<|end_of_text|>", b"</doc>")
_MARKER = re.compile(r"""(<\|endoftext\|>|<\|end_of_text\|>|</s>|<eos>|</doc>)(?![`'",.;:)]| [a-z])""")
"""A marker between documents, and not one that a sentence mentions."""
_NAME_OF_A_CORPUS = re.compile(
    r"(^|\.)(train|valid|validation|val|dev|test|corpus)[\d_-]*(\.|$)"
    r"|(^|[._-])(train|valid|validation|corpus|part|shard)[._-]?\d+([._-]|$)"
)
_SAMPLE = re.compile(r"sample_?\d{6,}\.txt")
"""A member of a WebDataset, which is one document whatever it says."""
_MARKUP = re.compile(r"\.(md|markdown|rst)(\.|$)")
_CHAPTER = re.compile(
    r"\s*((chapter|chapitre|kapitel|cap[ií]tulo|capitolo|глава|act) \w+|第\w{1,6}[章回]).{0,80}", re.I
)


def likely_separator(name: str, data: bytes | bytearray, is_alone: bool) -> str | None:
    """The separator that a text file which starts with `data` seems to need, if any.

    Paragraphs look like documents. So lines count only in a file that is alone, very large, or named like a corpus.
    """
    file_name = name.rpartition("/")[2].lower()
    if _SAMPLE.fullmatch(file_name) and not is_alone:
        return None
    may_be_corpus = is_alone or len(data) > LARGER_THAN_A_BOOK or bool(_NAME_OF_A_CORPUS.search(file_name))
    if not (may_be_corpus or any(marker in data for marker in _SURE_MARKERS)) or _MARKUP.search(file_name):
        return None
    named = filetypes.named(file_name)
    if not (is_alone or named.kind or named.bare):  # Such as test.py in an archive.
        return None
    head = data[:_HEAD_BYTES].decode(errors="replace").replace("\r\n", "\n")
    return _marker_in(head) or (_line_separator(head, len(data)) if may_be_corpus else None)


def is_surely_many(name: str, data: bytes | bytearray, separator: str) -> bool:
    """Whether a file that seems to need `separator` cannot be just an odd page among many."""
    file_name = name.rpartition("/")[2].lower()
    if len(data) > LARGER_THAN_A_BOOK or (_NAME_OF_A_CORPUS.search(file_name) and not re.search(r"\d", file_name)):
        return True
    return separator not in ("line", "blank") and data.count(separator.encode()) >= _MANY_MARKERS


class SeparatorCheck:
    """Judges the text files within one stored file. Its refusals are of corpora only, and never of benchmarks.

    An archive's members are judged together, since one page among thousands may well quote a marker.
    """

    def __init__(self, stored: StoredFile) -> None:
        self._stored = stored
        self._texts = 0
        self._doubtful = 0
        self._refusal: InputError | None = None

    def choose(self, file: OpenFile) -> str | None:
        """Without --separator: the one that a benchmark's file seems to need. A corpus that needs one is refused."""
        head = file.stream.peek(LARGER_THAN_A_BOOK + 1)
        separator = likely_separator(file.name, head, self._may_be_all(file))
        if not self._stored.in_corpus:
            return separator
        if separator and is_surely_many(file.name, head, separator):
            raise many_documents(file.name, separator)
        if file.is_member:
            self._add_member(file.name, separator)
        elif separator:  # It may be the odd one among many.
            peers = self._stored.peers
            if 2 * sum(map(_looks_like_many, peers)) >= len(peers):
                raise many_documents(file.name, separator)
        return None

    def check_uncut(self, file: OpenFile, text: bytearray) -> None:
        """Refuse a file that lacks the separator, unless it may be one document among other files."""
        if not self._stored.in_corpus:
            return
        separator = file.reading.separator
        is_alone = self._may_be_all(file)
        likely = likely_separator(file.name, text, is_alone)
        if likely or (is_alone and separator not in (LINE, BLANK)):
            advice = f"To cut it, pass --separator {shlex.quote(likely)}" if likely else "Check the spelling."
            raise InputError(
                f"--separator {separator!r} is not found in {file.name}. "
                f"If the file is one document, pass --separator none. {advice}"
            )

    def check_members(self) -> None:
        """Refuse the archive if most members so far look like many documents, or one of very few does."""
        is_one_of_few = self._stored.is_alone and self._texts <= FEW_FILES
        if self._refusal and (2 * self._doubtful > self._texts or is_one_of_few):
            raise self._refusal

    def _add_member(self, name: str, separator: str | None) -> None:
        self._texts += 1
        if separator:
            self._doubtful += 1
            self._refusal = self._refusal or many_documents(name, separator)
            if self._doubtful > FEW_FILES:
                self.check_members()

    def _may_be_all(self, file: OpenFile) -> bool:
        """Whether a text file may well be a whole corpus or a whole benchmark."""
        return not file.is_member and (self._stored.is_alone or not self._stored.in_corpus)


def _looks_like_many(file: StoredFile) -> bool:
    with suppress(BadData):  # Damage is left for the file's own reading to tell.
        stream, _ = decompressed(ByteReader(file.portions(ByteCounter(), peeking=True)), 0)
        return likely_separator(file.name, stream.peek(CHUNK_BYTES), is_alone=False) is not None
    return False


def many_documents(name: str, separator: str) -> InputError:
    """The refusal of a file that seems to need `separator`. It is no BadData, so that it is never skipped."""
    return InputError(
        f"{name} would be one document, but it looks like many. If it is one, pass --separator none. "
        f"To cut it, pass --separator {shlex.quote(separator)}"
    )


def _marker_in(head: str) -> str | None:
    markers: list[str] = _MARKER.findall(head)
    return markers[0] if len(markers) > 1 else None


def _line_separator(head: str, size: int) -> str | None:
    lines = [line for line in head.split("\n") if line.strip()]
    if len(lines) < _MANY_LINES or (size <= LARGER_THAN_A_BOOK and (_is_wrapped(lines) or _has_chapters(lines))):
        return None
    gaps = len(re.findall(r"\n(?:[ \t]*+\n)++", head))
    return "blank" if gaps >= _MANY_GAPS else "line"


def _is_wrapped(lines: list[str]) -> bool:
    """Whether sentences run on over lines of one width, as in a book."""
    running_on = sum(_NARROWEST_PAGE <= len(line) <= _WIDEST_PAGE and line[-1].isalpha() for line in lines)
    too_wide = sum(len(line) > _WIDEST_PAGE for line in lines)
    return running_on > len(lines) / 3 and too_wide < len(lines) / 50


def _has_chapters(lines: list[str]) -> bool:
    headings = sum(bool(_CHAPTER.fullmatch(line)) for line in lines)
    return 1 < headings <= len(lines) / _LINES_IN_A_CHAPTER
