import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from dataclasses import dataclass

import lm_dataformat
import pyarrow as pa
import pytest
import zstandard

from tests.inputs import files
from tests.inputs.files import (
    COMPRESSORS,
    DOCS,
    FORMATS,
    A,
    B,
    C,
    D,
    gz,
    jsonl,
    parse,
    peek,
    read_chunks,
    tar,
    texts,
    zipped,
    zst,
)
from wdsbuild.errors import InputError
from wdsbuild.options.table import Reading
from wdsbuild.read.chunks import CHUNK_BYTES
from wdsbuild.read.documents import Tally
from wdsbuild.read.find.given import find_files
from wdsbuild.read.mappers import TextMapper
from wdsbuild.read.unwrap.streams import ByteReader, decompress
from wdsbuild.reader import Reader


@dataclass
class Whole:
    """A mapper that keeps the record."""

    expected_fields: tuple = ()
    columns: tuple | None = None
    advice: str = "Try another file."

    def __call__(self, record):
        return record


def source_of(path):
    return find_files(path)[0][0]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_documents(folder, name):
    assert folder.read(name, FORMATS[name](DOCS)) == DOCS
    assert folder.read(name.upper(), FORMATS[name](DOCS)) == DOCS


@pytest.mark.parametrize("name", [name for name in FORMATS if "bz2" not in name])
def test_a_large_file_is_cut_into_chunks_that_travel(folder, name):
    docs = files.numbered(1200, width=200)
    source = source_of(folder.put(name, FORMATS[name](docs)))
    chunks = list(read_chunks(source, TextMapper(), Reading()))
    sent = [pickle.dumps(chunk) for chunk in chunks]
    assert len(chunks) >= 3
    assert max(map(len, sent)) < 3 * CHUNK_BYTES
    assert 0.9 * source.size <= sum(chunk.stored for chunk in chunks) <= source.size
    assert [doc for data in sent for doc in parse(pickle.loads(data), TextMapper(), Reading(), Tally())] == docs
    again = read_chunks(pickle.loads(pickle.dumps(source)), TextMapper(), Reading())
    assert [chunk.size for chunk in again] == [chunk.size for chunk in chunks]


@pytest.mark.parametrize("writer", [lm_dataformat.Archive, lm_dataformat.DatArchive, lm_dataformat.JSONArchive])
def test_what_lm_dataformat_writes(tmp_path, writer):
    archive = writer(str(tmp_path))
    for docs in (DOCS, files.numbered(50)):
        for doc in docs:
            archive.add_data(doc)
        archive.commit()
    oracle = lm_dataformat.Reader(str(tmp_path))
    assert list(Reader(oracle)) == list(oracle.stream_data()) == DOCS + files.numbered(50)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", b"one\r\ntwo\rthree\n "),
        ("a.zip", zipped({"b.txt": b"one\r\ntwo", "a.py": b"print(1)\n", "c": b"no suffix"})),
        ("a.tar.gz", gz(tar({"b.txt": b"one\r\ntwo", "a.xml": b"<posts>", "c.txt": b'{"a": 1}'}, tarfile.GNU_FORMAT))),
        ("urlsf_subset00-1_data.xz", lzma.compress(tar(texts(DOCS)))),
        ("a.jsonl.zst", zst(files.lines([A, {"text": [B, C]}]))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layouts_read_as_lm_dataformat_reads_them(folder, name, data):
    assert folder.read(name, data) == list(lm_dataformat.Reader(str(folder.path / name)).stream_data())


def test_openwebtext(folder):
    subsets = {f"openwebtext/urlsf_subset0{n}_data.xz": lzma.compress(tar(texts(DOCS[n::2]))) for n in (0, 1)}
    found = folder.read("openwebtext.tar.xz", lzma.compress(tar(subsets)))
    assert found == list(lm_dataformat.Reader("").read_owt(folder.path / "openwebtext.tar.xz")) == [A, C, B, D]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json.gz", "a.{}", "a"])
def test_compression_is_told_by_content_and_every_frame_is_read(folder, suffix, name):
    pack = COMPRESSORS[suffix]
    assert folder.read(name.format(suffix), pack(jsonl([A])) + pack(b"") + pack(jsonl([B, C]))) == [A, B, C]


@pytest.mark.parametrize(("method", "suffix"), [("zstd", "zst"), ("gzip", "gz"), ("xz", "xz"), ("bzip2", "bz2")])
@pytest.mark.parametrize("step", [1, 7, 5000])
def test_frames_may_end_anywhere_in_a_portion(method, suffix, step):
    frames = [jsonl(files.numbered(3000)), b"x" * (2 * CHUNK_BYTES), b"tail"]
    named = io.BytesIO()
    with gzip.GzipFile("a long name.jsonl", "wb", fileobj=named) as file:
        file.write(b"named")
    data = b"".join(map(COMPRESSORS[suffix], frames)) + (named.getvalue() if method == "gzip" else b"")
    portions = (data[at : at + step] for at in range(0, len(data), step))
    assert b"".join(decompress(ByteReader(portions), method)) == b"".join(frames) + b"named" * (method == "gzip")


def test_zstd_with_a_long_window_and_a_skippable_frame(folder):
    settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=30)
    stream = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    data = b"\x50\x2a\x4d\x18\4\0\0\0size" + stream.compress(jsonl(DOCS)) + stream.flush()
    assert folder.read("a.jsonl.zstd", data) == DOCS


def test_a_download_that_the_browser_decompressed(folder):
    assert folder.read("a.jsonl.gz", jsonl(DOCS)) == DOCS


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_that_are_not_data_are_listed(folder, format):
    clutter = {"README.md": b"#", "._a.jsonl.zst": b"\0\5", "urls.txt": b"a", "run.sh": b"ls", "a.npz": zipped({})}
    data = tar({**clutter, "é" * 120 + ".jsonl.zst": zst(jsonl([A])), "part-0": zst(jsonl([B]))}, format)
    assert folder.read("a.jsonl.zst.tar", data) == [A, B]
    assert folder.reader.tally.passed_over_names == [f"{folder.path}/a.jsonl.zst.tar/{name}" for name in clutter]


def test_links_and_binary_members_are_not_documents(folder):
    with tarfile.open(folder.path / "a.tar", "w") as archive:
        folder.put("in/a.txt", A)
        folder.put("in/b.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
        folder.put("in/d.mp4", b"\0\0\0\x18ftypmp42")
        folder.put("in/e.bin", b"\x01\0\x02\x03\x04\x05")
        (folder.path / "in/c.txt").symlink_to("a.txt")
        archive.add(folder.path / "in", ".")
    reader = Reader(folder.path / "a.tar")
    assert (list(reader), reader.tally.passed_over) == ([A], 4)


def test_a_size_in_a_pax_header_outranks_the_plain_one(folder):
    info = tarfile.TarInfo("a.txt")
    info.pax_headers = {"size": "5"}
    assert folder.read("a.tar", info.tobuf(tarfile.PAX_FORMAT) + b"hello".ljust(1536, b"\0")) == ["hello"]


def test_concatenated_tars(folder):
    assert folder.read("a.tar", tar(texts([A])) + tar(texts([B]))) == [A, B]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_archives_hold_any_format(folder, method):
    members = {"in/": b"", "a.csv": files.delimited([A]), "b.parquet": files.parquet([B]), "c.zip": zipped(texts([C]))}
    assert folder.read("a.zip", zipped(members, method)) == [A, B, C]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_unicode_encodings_are_found(folder, encoding, mark):
    for name in ("a.jsonl", "indented.json", "a.csv", "a.tsv"):
        assert folder.read(name, (mark + FORMATS[name](DOCS).decode()).encode(encoding)) == DOCS
    assert folder.read("a.txt", (mark + "plain words").encode(encoding)) == ["plain words"]
    named = None if mark else encoding
    assert folder.read("a.txt", (mark + "Привет, мир").encode(encoding), encoding=named) == ["Привет, мир"]


@pytest.mark.parametrize(("name", "form"), [("a.jsonl", '"a"\n"{}"\n'), ("a.csv", "text\n{}\n"), ("a.txt", "a\n{}")])
def test_other_encodings_must_be_named(folder, name, form):
    data = form.format("café").encode("cp1252")
    message = folder.error(name, data)
    assert "line 2" in message and "--encoding" in message
    assert folder.read(name, data, encoding="cp1252")[-1].endswith("café")
    assert folder.read(name, form.format("café").encode("utf-8-sig"), encoding="cp1252")[-1].endswith("café")
    assert "line 2" in folder.error(name, data.replace(b"\xe9", b"\x81"), encoding="cp1252")


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("a.txt", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("a.jsonl.zst", b"\n<!doctype html><p>Sorry", "HTML"),
        ("a.jsonl.lz4", b"\x04\x22\x4d\x18....", "LZ4"),
        ("a.xlsx", zipped({"[Content_Types].xml": b"<a/>"}), "CSV"),
        ("a.log", b"some words\n", ".txt"),
        ("a.jsonl", bytes(1000), "binary"),
        ("a.txt.gz", b"", "cut short"),
        ("a.jsonl", b"", "no records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_data_is_named(folder, name, data, words):
    assert words in folder.error(name, data)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet", "stream.arrow", "file.arrow"])
def test_a_file_without_the_field_lists_its_own(folder, name):
    message = folder.error(name, FORMATS[name](DOCS), text_key="body")
    assert 'no "body" field (found: id, text)' in message and "--text-key" in message


def test_the_field_may_first_come_late_but_not_never(folder):
    assert folder.read("a.jsonl", b'{"id":1}\n' * 99_000 + jsonl([A])) == [A]
    assert folder.reader.tally.skipped == {"missing": 99_000}
    assert "found: id" in folder.error("a.jsonl", b'{"id":1}\n' * 130_000 + jsonl([A]))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "stream.arrow", "a.csv"])
def test_other_mappers_get_whole_records(folder, name):
    source = source_of(folder.put(name, FORMATS[name](DOCS)))
    key = str if name == "a.csv" else int
    assert peek(source, Whole(), Reading(), 2) == [{"id": key(0), "text": A}, {"id": key(1), "text": B}]
    with pytest.raises(InputError, match=r'no "a" or "b" field \(found: id, text\)\. Try another file'):
        peek(source, Whole(("a", "b")), Reading(), 1)


def test_surrogates_are_replaced_deep_inside_records(folder):
    source = source_of(folder.put("a.jsonl", json.dumps({"turns": [{"k\ud800": "a\udfff🎈"}]})))
    (chunk,), tally = read_chunks(source, Whole(), Reading()), Tally()
    assert list(parse(chunk, Whole(), Reading(), tally)) == [{"turns": [{"k\ufffd": "a\ufffd🎈"}]}]
    assert tally.surrogates == 2


def test_parquet_chunks_hold_only_the_used_column(folder):
    table = pa.table({"image": [bytes(1000)] * 2, "Page": [{"body": A}, {"body": None}]})
    source = source_of(folder.put("a.parquet", files.parquet(table)))
    (chunk,) = read_chunks(source, TextMapper("page.body"), Reading())
    assert {tuple(fragment.record_batch.schema.names) for fragment in chunk.items} == {("Page",)}
    assert list(Reader(source.url, text_key="page.body")) == [A]


@pytest.mark.parametrize(
    "column",
    [pa.array([A], pa.large_string()), pa.array([A]).dictionary_encode(), pa.array([A.encode()]), pa.array([[A]])],
)
def test_arrow_types_that_hold_text(folder, column):
    table = pa.table({"text": column})
    assert folder.read("a.parquet", files.parquet(table)) == folder.read("a.arrow", files.arrow(table)) == [A]


def test_parquet_that_its_dictionary_makes_look_small(folder):
    source = source_of(folder.put("a.parquet", files.parquet(["x" * 100_000] * 300)))
    assert max(chunk.size for chunk in read_chunks(source, TextMapper(), Reading())) < 3 * CHUNK_BYTES
