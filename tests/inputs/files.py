"""Writers of input files, and short ways to read them back."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from wdsbuild.errors import InputError
from wdsbuild.read.parser import Parser
from wdsbuild.reader import Reader

DOCS = ["One line,\nand another.", "Señor 東京 🎈", 'A "quoted" word; a \\ and [a] {brace}\\', " spaced\t"]
A, B, C, D = DOCS


def read_chunks(file, mapper, reading):
    return Parser(mapper, reading).chunks(file)


def parse(chunk, mapper, reading, tally):
    for parsed in Parser(mapper, reading).parse([chunk]):
        tally.add(parsed.tally())
        yield from parsed.contents


def peek(file, mapper, reading, most):
    peeked = Reader.over([file], Parser(mapper, reading)).peek()
    return list(islice((content for parsed in peeked for content in parsed.contents), most))


def numbered(count, width=1):
    return [f'Entry {n} says "{n * 31 % 977}" é\n' * width for n in range(count)]


def zst(data):
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def gz(data):
    return gzip.compress(data, 1, mtime=0)


COMPRESSORS = {"zst": zst, "gz": gz, "xz": lambda data: lzma.compress(data, preset=0), "bz2": bz2.compress}


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def records_of(docs):
    return [{"id": n, "text": doc} for n, doc in enumerate(docs)]


def jsonl(docs):
    return lines(records_of(docs))


def array(docs, **options):
    return json.dumps(records_of(docs), **options).encode()


def dat(docs):
    return b"".join(b"%016d" % len(doc.encode()) + doc.encode() for doc in docs)


def delimited(docs, separator=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, **options).writerows([("id", "text"), *enumerate(docs)])
    return out.getvalue().encode()


def texts(docs):
    return {f"pages/{n}.txt": doc.encode() for n, doc in enumerate(docs)}


def tar(members, format=tarfile.PAX_FORMAT):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5 if format == tarfile.PAX_FORMAT else 0
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return out.getvalue()


def parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table_of(table), out, **options)
    return out.getvalue()


def arrow(table, writer=pa.ipc.new_stream, rows=None):
    out, table = io.BytesIO(), table_of(table)
    with writer(out, table.schema) as file:
        file.write_table(table, rows)
    return out.getvalue()


def table_of(docs):
    return docs if isinstance(docs, pa.Table) else pa.Table.from_pylist(records_of(docs))


FORMATS = {
    "a.jsonl": jsonl,
    **{f"a.jsonl.{suffix}": lambda docs, pack=pack: pack(jsonl(docs)) for suffix, pack in COMPRESSORS.items()},
    "a.jsonl.zst.tar": lambda docs: tar({"b.jsonl.zst": zst(jsonl(docs[:2])), "a.jsonl.zst": zst(jsonl(docs[2:]))}),
    "a.json": array,
    "indented.json": lambda docs: array(docs, indent=2, ensure_ascii=False),
    "objects.json": lambda docs: "".join(json.dumps(record, indent=1) for record in records_of(docs)).encode(),
    "a.json.zst": lambda docs: zst(json.dumps(docs).encode()),
    "a.dat.zst": lambda docs: zst(dat(docs)),
    "a.csv": delimited,
    "a.tsv": lambda docs: delimited(docs, "\t"),
    "a.csv.gz": lambda docs: gz(delimited(docs)),
    "a.parquet": lambda docs: parquet(docs, row_group_size=len(docs) // 2, write_page_checksum=True),
    "a.parquet.gz": lambda docs: gz(parquet(docs)),
    "stream.arrow": lambda docs: arrow(docs, rows=len(docs) // 2),
    "file.arrow": lambda docs: arrow(docs, pa.ipc.new_file),
    "a.zip": lambda docs: zipped(texts(docs)),
    "a.tar.gz": lambda docs: gz(tar(texts(docs), tarfile.GNU_FORMAT)),
    "nested.tar": lambda docs: tar({"a_data.xz": COMPRESSORS["xz"](tar(texts(docs)))}),
}


@dataclass
class Folder:
    path: object

    def put(self, name, data):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        return file

    def read(self, name, data, **options):
        self.reader = Reader(self.put(name, data), **options)
        return list(self.reader)

    def error(self, name, data, **options):
        with pytest.raises(InputError) as caught:
            self.read(name, data, **options)
        assert name in str(caught.value)
        return str(caught.value)
