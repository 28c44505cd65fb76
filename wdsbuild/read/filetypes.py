"""The table of file types, and what a file is, going by its name and by its first bytes."""

import re
from dataclasses import dataclass

from wdsbuild.read.formats import arrow, delimited, html, jsontext, plaintext, warc
from wdsbuild.read.formats.base import Format
from wdsbuild.read.unwrap import streams
from wdsbuild.read.unwrap.streams import FileType, match_magic

COMPRESSIONS = streams.COMPRESSIONS
JSON = jsontext.JSON
JSONL = jsontext.JSONL
TEXT = plaintext.TEXT
DAT = plaintext.DAT
WARC = warc.WARC
HTML = html.HTML
"""It is not in FILE_TYPES: a page that lies among data files is no data. See `is_page`."""
TAR = FileType(
    name="tar",
    suffixes=("tar", "tgz", "txz", "tbz", "tbz2", "tzst"),
    magic=re.compile(rb".{257}ustar(?:\x00|  \x00)", re.DOTALL),
)
ZIP = FileType(name="zip", suffixes=("zip",), magic=re.compile(rb"PK\x03\x04|PK\x05\x06"))

FILE_TYPES: list[FileType] = [
    JSONL,
    JSON,
    delimited.CSV,
    delimited.TSV,
    TEXT,
    DAT,
    arrow.PARQUET,
    arrow.ARROW,
    arrow.ARROW_STREAM,
    WARC,
    TAR,
    ZIP,
]
"""Every format and archive that can be read. Where two match a file, the first wins."""

UNCOMMITTED = "current_chunk_incomplete"
"""The file in which lm_dataformat keeps documents until they are committed."""

_MOST_BAD_CHARACTERS = 100
"""The head of a text in another encoding is taken to have no more invalid UTF-8 than this."""
_COMPRESSED = {suffix for compression in COMPRESSIONS for suffix in compression.suffixes}
_TARS = set(TAR.suffixes) - {"tar"}
"""These stand for a tar and a compression at once."""
_FOREIGN = {
    b"\x04\x22\x4d\x18": "LZ4 data",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!\x1a": "a RAR archive",
    b"%PDF-": "a PDF",
    b"SQLite format 3\0": "an SQLite database",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"Obj\x01": "an Avro file",
    b"ORC\x00": "an ORC file",
    b"ORC\x11": "an ORC file",
    b"\xff\x06\x00\x00sNaPpY": "Snappy data",
}
_FOREIGN_SUFFIXES = {
    "lz4": "LZ4 data",
    "snappy": "Snappy data",
    "deflate": "Hadoop's deflate data",
    "br": "Brotli data",
    "7z": "a 7-Zip archive",
    "rar": "a RAR archive",
    "pdf": "a PDF",
    "sqlite": "an SQLite database",
    "avro": "an Avro file",
    "orc": "an ORC file",
    "xml": "XML",
    **dict.fromkeys(("doc", "docx", "xls", "xlsx", "odt", "ods"), "an Office document"),
}
_MARKER = re.compile(r"_success|_(common_)?metadata|_(committed|started)_\w+|\..*\.crc|.*_\$folder\$", re.IGNORECASE)
_CLUTTER = re.compile(
    r"(readme([._-][a-z]{2}([_-][a-z]{2,4})?)?|licen[cs]e([._-](mit|apache|bsd|gpl|data|code))?|copying|notice"
    r"|changelog|citation|checksums?|(.*[._-])?(md5|sha\d+)sums?|urls|file_?list)"
    r"(\.(txt|md|rst|cff|markdown))?|.*\.(md5|sha\d+)"
    r"|(dataset_infos?|dataset_dict|state|manifest)\.json|thumbs\.db|desktop\.ini|~\$.*",
    re.IGNORECASE,
)
_WORK_FOLDER = re.compile(
    r"__MACOSX|__pycache__|_temporary|_delta_log|_change_data|_spark_metadata|\.spark-staging-.*|\.hive-staging.*"
    r"|[0-9a-f.]+\.incomplete"
)
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"|\s*\[\s*"')
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype |html|\?xml|mediawiki)", re.IGNORECASE)
_ERROR_PAGE = re.compile(rb"<(!doctype html|html|error)\b", re.IGNORECASE)
_MARKUP_NAME = re.compile(r"\.(xml|x?html?)\b[^/]*$", re.IGNORECASE)
_SOURCE_NAME = re.compile(
    r"\.(py|pyi|ipynb|[ch]|cc|[ch]pp|cxx|cu|cs|java|kt|scala|go|rs|[jt]sx?|mjs|vue|rb|php|pl|lua|swift|m|r|hs|ml|ex|erl"
    r"|clj|dart|zig|lean|f90|sh|sql|css|tex|x?html?|xml|pdf|docx?|epub)$",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class NameInfo:
    """What a file's name says about its content."""

    kind: FileType | None
    compressed: bool
    holds: FileType | None
    """What an archive's members are, as in `corpus.jsonl.zst.tar`."""
    bare: bool
    """It has no suffix, or only a number, as in `part-00000`."""


def named(path: str) -> NameInfo:
    suffixes = path.rpartition("/")[2].lower().split(".")[1:]
    compressed = bool(suffixes) and suffixes[-1] in _COMPRESSED | _TARS
    inner = [suffix for suffix in suffixes if suffix not in _COMPRESSED and not suffix.isdecimal()]
    kinds = [_with_suffix(suffix) for suffix in inner]
    kind = kinds[-1] if kinds else None
    if kind == DAT and not compressed:  # Too many programs write a .dat of their own.
        kind = None
    holds = kinds[-2] if kind in (TAR, ZIP) and len(kinds) > 1 else None
    return NameInfo(kind, compressed, holds, not inner)


def _with_suffix(suffix: str) -> FileType | None:
    for file_type in FILE_TYPES:
        if suffix in file_type.suffixes:
            return file_type
    return None


def suffix_advice() -> str:
    """The usual suffix of each file type, as a list for messages."""
    *others, last = (f".{kind.suffixes[0]}" for kind in FILE_TYPES if kind.suffixes and kind != DAT)
    return f"{', '.join(others)} or {last}"


def without_compression(path: str) -> str:
    """The path that unpacking gives a compressed file.

    >>> [without_compression(path) for path in ("a.jsonl.GZ", "a.tgz", "a.csv")]
    ['a.jsonl', 'a.tar', 'a.csv']
    """
    stem, _, suffix = path.rpartition(".")
    if suffix.lower() in _TARS:
        return f"{stem}.tar"
    return without_compression(stem) if suffix.lower() in _COMPRESSED else path


def is_source_code(path: str) -> bool:
    """Whether a file is named as code or as a formatted document, which a folder does not give."""
    return bool(_SOURCE_NAME.search(without_compression(path)))


def is_page(path: str) -> bool:
    """Whether a file is named as a web page."""
    _, dot, suffix = without_compression(path).rpartition(".")
    return bool(dot) and suffix.lower() in HTML.suffixes


def is_suffix(word: str) -> bool:
    return word in _COMPRESSED or _with_suffix(word) is not None


def by_magic(head: bytes) -> FileType | None:
    """The compression, archive or format whose magic bytes start `head`, if any."""
    return match_magic(head, COMPRESSIONS) or match_magic(head, FILE_TYPES)


def looks_like_json(head: bytes) -> bool:
    return bool(_JSON_START.match(head))


def looks_like_dat(head: bytes) -> bool:
    return len(head) >= 16 and head.startswith(b"000000") and head[:16].isdigit()


def looks_binary(head: bytes) -> bool:
    if b"\0" in head or head.startswith(tuple(_FOREIGN)):
        return True
    return head.decode(errors="replace").count("\ufffd") > _MOST_BAD_CHARACTERS


def explained(name: str) -> str:
    """The name of a file that is passed over, with its format if that is one which cannot be read."""
    what = _FOREIGN_SUFFIXES.get(name.rpartition(".")[2].lower())
    return f"{name} ({what}, which cannot be read)" if what else name


def why_not_a_document(head: bytes) -> str | None:
    """Why a file that starts with `head` is no document, though it is text."""
    if head.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the data. Run `git lfs pull`"
    return None


def why_not_data(head: bytes, kind: FileType | None, name: str = "") -> str | None:
    """Why a file that starts with `head` is not the data that its name promises."""
    if why := why_not_a_document(head):
        return why
    is_named_so = kind is None and _MARKUP_NAME.search(name) and head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"<")
    allows_markup = isinstance(kind, Format) and kind.allows_markup
    if is_named_so or (not allows_markup and _MARKUP.match(head)):
        if _ERROR_PAGE.search(head) and not is_named_so:
            return "this is HTML or XML, perhaps a failed download's error page. Check the address, and get it again"
        return (
            "this is XML, whose records cannot be read. Extract their text, and convert it to JSON Lines. "
            "To read a file named .xml as one document, with its tags, pass --separator none"
        )
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            return f"this is {what}, which cannot be read. Unpack it, or export it as JSON Lines"
    return None


def is_clutter(path: str) -> bool:
    """Whether a path within a folder or archive is hidden, or one of the files that travel with data."""
    steps = [step for step in path.split("/") if step not in ("", ".", "..")]
    hidden = any(step.startswith(".") or _WORK_FOLDER.fullmatch(step) for step in steps)
    return hidden or bool(steps and (_CLUTTER.fullmatch(steps[-1]) or is_marker(steps[-1])))


def is_marker(name: str) -> bool:
    """Whether a file is one that Spark, Hadoop or Dask puts beside its data."""
    return bool(_MARKER.fullmatch(name))


def work_folder(path: str) -> str | None:
    """The first folder on a file's path in which a tool keeps its records or its unfinished work."""
    return next(filter(_WORK_FOLDER.fullmatch, path.split("/")[:-1]), None)


def is_companion_folder(name: str) -> bool:
    """Whether a folder is one that a tool puts beside its data, and that need hold none."""
    return bool(_WORK_FOLDER.fullmatch(name)) or name in ("refs", "blobs", "trees", "metadata")
