"""CSV and TSV: finding the header, the separator and the quoting, cutting between rows, and decoding them."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, ClassVar

from wdsbuild.errors import BadData
from wdsbuild.read.chunks import CHUNK_BYTES, RECORD_OVERHEAD, Fragment, reached
from wdsbuild.read.formats.base import Format, OpenFile
from wdsbuild.read.formats.records import MayHaveSurrogates
from wdsbuild.read.mappers import Mapper, matching, no_text, not_text, text_key_of, wanted, without_fields
from wdsbuild.read.unwrap.streams import ByteReader

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_ROW_CHARS = 128 << 20
MAX_ROW_LINES = 1 << 23
HEADER_WITHIN_LINES = 100
_HEADER_WITHIN_CHARS = 1 << 16

Row = list[str] | csv.Error

_NEVER_CLOSED = "a quote is never closed, or the file is cut short. Mend the file"
_BACKSLASHES = (
    "a quote has a backslash before it, as Spark writes them, and that escape cannot be read. "
    """Write the file with .option("escape", '"'), or as Parquet"""
)
_PYTHON_OBJECTS = re.compile(r"\[\{'\w+': .*\}\]|\{'\w+': .*\}", re.DOTALL)
"""What pandas and `datasets` write for a nested column. The first row tells."""
_ESCAPED_CELL = re.compile(r'"(?:[^"\\]|\\.)*+"')
_QUOTED_CELL = re.compile(r'(?<![^\t\r\n])"(?:[^"]|"")*+(?:"|\Z)')


@dataclass(slots=True)
class CsvRows(Fragment):
    """Rows of a CSV file, each with its line. Bytes that are not UTF-8 are surrogate escapes."""

    columns: list[str]
    rows: list[tuple[int, list[str] | BadData]]
    text_columns: list[str]
    """Those that are encoded, in which NaN stands for no value."""

    has_cells: ClassVar[bool] = True

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def records(self, text_key: str | None) -> Iterator[tuple[int, object]]:
        return ((line, self._record(row)) for line, row in self.rows)

    def _record(self, row: list[str] | BadData) -> object:
        if isinstance(row, BadData):
            return row
        try:
            for cell in row:
                if not cell.isascii():
                    cell.encode()
        except UnicodeError:
            try:
                cells = [cell.encode(errors="surrogateescape").decode(errors="surrogatepass") for cell in row]
            except UnicodeError:
                return not_text()
            return MayHaveSurrogates(self._fields(cells))
        return self._fields(row)

    def _fields(self, cells: list[str]) -> dict[str, str | None]:
        record: dict[str, str | None] = dict(zip(self.columns, cells))
        for column in self.text_columns:
            if record[column] in ("nan", "NaN"):
                record[column] = None
        return record


class _Raw(io.RawIOBase):
    """A ByteReader as a file, for `io.TextIOWrapper`."""

    def __init__(self, stream: ByteReader) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer)
        portion = self._stream.some(len(target))
        target[: len(portion)] = portion
        return len(portion)


class _Lines:
    """A file's lines, counted and limited in size. A fault met while looking ahead is raised when it is reached."""

    def __init__(self, stream: ByteReader) -> None:
        self._file = io.TextIOWrapper(io.BufferedReader(_Raw(stream)), "utf-8", "surrogateescape", newline="")
        self._ahead: deque[str] = deque()
        self._fault: BadData | None = None
        self.number = 0
        # Both are counted from the end of the last row that was not blank.
        self.row_chars = 0
        self.row_lines = 0
        self.escaped_quote = False
        """Whether a quote has come after a backslash, since the last row."""

    def ahead(self, chars: int) -> list[str]:
        """The next lines, which stay unread: at least one, and `chars` characters, if the file has them."""
        chars -= sum(map(len, self._ahead))
        try:
            while chars > 0 and not self._fault and (line := self._file.readline(MAX_ROW_CHARS + 1)):
                self._ahead.append(line)
                chars -= len(line)
        except BadData as fault:
            self._fault = fault
        return list(self._ahead)

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._fault and not self._ahead:
            raise self._fault
        line = self._ahead.popleft() if self._ahead else self._file.readline(MAX_ROW_CHARS + 1)
        if not line:
            raise StopIteration
        self.escaped_quote |= '\\"' in line
        self.number += 1
        self.row_chars += len(line)
        self.row_lines += 1
        if self.row_chars > MAX_ROW_CHARS or self.row_lines > MAX_ROW_LINES:
            raise BadData(
                f"a row, or a run of blank ones, is over the limit of {MAX_ROW_CHARS:,} characters or "
                f"{MAX_ROW_LINES:,} lines. Look for a quote that is never closed"
            )
        return line

    def put_back(self, line: str) -> None:
        self._ahead.appendleft(line)
        self.number -= 1
        self.row_chars -= len(line)


@dataclass(frozen=True)
class _Header:
    lines: int
    """How many lines it and the titles above it take."""
    cells: list[str]
    separator: str
    quoted: bool

    def rows(self, lines: Iterable[str], quoting: bool = True) -> Iterator[Row]:
        spaced = len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
            skipinitialspace=spaced,
            strict=True,
        )
        while True:
            try:
                yield from reader
                return
            except csv.Error as error:
                yield error

    @property
    def names(self) -> list[str]:
        return [re.sub(r'^ +"(.*)"$', r"\1", cell) for cell in self.cells]


def _cut(file: OpenFile, tabs: bool) -> Iterator[CsvRows]:
    mapper = file.mapper
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    lines = _Lines(file.stream)
    columns: list[str] = []
    text_columns: list[str] = []
    rows: list[tuple[int, list[str] | BadData]] = []
    size = 0
    start = 1  # The line at which the next row starts.
    try:
        header = _find_header(lines, "\t,;|" if tabs else ",;\t|", mapper)
        names = header.names
        columns = wanted(names, mapper) or names
        for column, times in Counter(columns).items():
            if times > 1 and column.strip():
                raise BadData(f'{times} columns are named "{column}". Rename all but one')
        kept = [index for index, column in enumerate(names) if column in columns]
        text_columns = matching(columns, mapper.expected_fields)
        is_text_only = text_key_of(without_fields(mapper)) is not None
        unchecked = [names.index(column) for column in text_columns if is_text_only]
        for _ in islice(lines, header.lines):  # Pass over the header, and the titles above it.
            pass
        start = lines.number + 1
        for row in _tab_rows(lines, header) if header.separator == "\t" else header.rows(lines):
            escaped = lines.escaped_quote and header.separator != "\t"
            lines.escaped_quote = False
            if isinstance(row, csv.Error) and "end of data" in str(row):
                raise BadData(_BACKSLASHES if escaped else _NEVER_CLOSED)
            if escaped and _misfits(row, len(names)):
                rows.append((start, BadData(_BACKSLASHES)))
            elif isinstance(row, csv.Error):
                rows.append((start, BadData('a quote is out of place. Inside a quoted cell, write it twice ("")')))
            elif len(row) == len(names):
                if len(row) == 1 or row != header.cells:  # Files that were joined repeat their header.
                    if unchecked and _PYTHON_OBJECTS.fullmatch(row[index := unchecked.pop()]):
                        raise BadData(f'"{names[index]}" holds printed Python objects, not text. {mapper.advice}')
                    rows.append((start, [row[index] for index in kept]))
            elif row and any(map(str.strip, row)):
                advice = f"Put quotes round cells that hold {header.separator!r} or a line break"
                rows.append((start, BadData(f"the row is {len(row):,} wide, the header {len(names):,}. {advice}")))
            else:
                start = lines.number + 1
                continue
            size += lines.row_chars + RECORD_OVERHEAD
            start = lines.number + 1
            lines.row_chars = 0
            lines.row_lines = 0
            if size >= CHUNK_BYTES:
                yield CsvRows(file.name, size, columns, rows, text_columns)
                rows = []
                size = 0
    except BadData as fault:
        if rows:
            yield CsvRows(file.name, size, columns, rows, text_columns)
        raise reached(fault, f"line {start}") from None
    if rows:
        yield CsvRows(file.name, size, columns, rows, text_columns)


def _misfits(row: Row, width: int) -> bool:
    return isinstance(row, csv.Error) or len(row) not in (0, width)


def _find_header(lines: _Lines, separators: str, mapper: Mapper) -> _Header:
    """The first row that has an expected field, and nothing but titles above it."""
    head = [line[:CHUNK_BYTES] for line in lines.ahead(_HEADER_WITHIN_CHARS)[:HEADER_WITHIN_LINES]]
    if declared := head and re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0]):
        separators = declared[1]  # Excel's way to name the separator.
        head[0] = "\n"
    # For each separator: the first row with an expected field; and the first of the commonest width, with its count.
    with_field: list[_Header] = []
    typical: list[tuple[int, _Header]] = []
    for separator in separators:
        reader = csv.reader(head, delimiter=separator)
        rows = [_Header(reader.line_num, row, separator, '"' in head[reader.line_num - 1]) for row in reader]
        filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows]
        for at, row in enumerate(rows):
            # A cell of data may spell the field too, but then a row as wide as its own comes straight before it.
            set_apart = at and not filled[at - 1] and any(filled[at + 1 : at + 2])
            above = [cells for title, cells in zip(rows[:at], filled) if cells and not title.cells[0].startswith("# ")]
            if matching(row.names, mapper.expected_fields) and (max(above, default=0) < filled[at] or set_apart):
                with_field.append(row)
                break
        if widths := Counter(len(row.cells) for row, cells in zip(rows, filled) if cells):
            width, times = widths.most_common(1)[0]
            fitting = [(row, cells) for row, cells in zip(rows, filled) if cells and len(row.cells) == width]
            first = next((row for row, cells in fitting if cells > width / 2), fitting[0][0])
            typical.append((times * (width > 1), first))
    if with_field:
        return min(with_field, key=lambda row: (row.lines, -len(row.cells)))
    if not typical:
        if any(line.strip() for line in lines):
            raise BadData(f"there is no header in the first {HEADER_WITHIN_LINES} lines. Remove what is above it")
        return _Header(0, [], separators[0], False)
    header = max(typical, key=lambda pair: pair[0])[1]
    if mapper.expected_fields:
        if any(re.search("[\udc80-\udcff]", cell) for cell in header.cells):
            raise BadData("the header is not valid UTF-8. Pass the file's --encoding, such as cp1252")
        raise reached(no_text(header.names, mapper), f"line {header.lines}")
    return header


def _tab_rows(lines: _Lines, header: _Header) -> Iterator[Row]:
    """The rows of a TSV file. Its first quotes tell whether it quotes as CSV does, or a quote is just a character."""

    def without_quotes() -> Iterator[str]:
        for line in lines:
            if '"' in line:
                lines.put_back(line)
                return
            yield line

    yield from header.rows(without_quotes())
    yield from header.rows(lines, header.quoted or _uses_quoting(lines.ahead(CHUNK_BYTES), header))


def _uses_quoting(head: list[str], header: _Header) -> bool:
    """Whether a TSV file quotes its cells. The lines of `head` are read both ways, and the better fit wins."""
    quoted = list(header.rows(head))
    bare = list(header.rows(head, quoting=False))
    if sum(map(len, head)) >= CHUNK_BYTES and isinstance(quoted[-1], csv.Error):
        quoted.pop()  # The head may end within a cell.
    width = len(header.cells)
    bad_quoted = sum(_misfits(row, width) for row in quoted)
    bad_bare = sum(_misfits(row, width) for row in bare)
    cells = [cell for row in bare if isinstance(row, list) for cell in row if '"' in cell]
    if bad_quoted and any('\\"' in cell for cell in cells) and all(map(_ESCAPED_CELL.fullmatch, cells)):
        raise BadData(_BACKSLASHES)
    if bad_quoted != bad_bare:
        return bad_quoted < bad_bare
    if bad_quoted:
        return isinstance(quoted[0], list) and len(quoted[0]) == width
    if len(quoted) != len(bare):
        return width == 1 or _cells_span_lines(head, quoted, bare)
    # Both readings fit. A writer that quotes does so for every cell with a quote, and only with a reason.
    return all(cell.startswith('"') and (cell == '""' or re.search('[",;]', cell[1:-1])) for cell in cells)


def _cells_span_lines(head: list[str], quoted: list[Row], bare: list[Row]) -> bool:
    """Decide between two readings that both fit the header, of which the one with quoting has fewer rows."""
    if '"' in _QUOTED_CELL.sub("", "".join(head)):
        return False  # A writer that quotes leaves no quote outside a quoted cell.
    if {line.endswith("\r\n") for line in head if line.endswith("\n")} == {True, False}:
        return True  # Rows end with CRLF, and lines within a cell do not.
    if numbers := _columns_of_numbers(quoted):
        return not numbers <= _columns_of_numbers(bare)
    raise BadData("a quote may open a cell of several lines, or be a character. Save the file as CSV or JSON Lines")


def _columns_of_numbers(rows: list[Row]) -> set[int]:
    columns = zip(*(row for row in rows if isinstance(row, list) and row))
    return {index for index, column in enumerate(columns) if all(map(str.isdecimal, column))}


CSV = Format(name="CSV", suffixes=("csv",), cut=partial(_cut, tabs=False), is_text=True)
TSV = Format(name="TSV", suffixes=("tsv", "tab"), cut=partial(_cut, tabs=True), is_text=True)
