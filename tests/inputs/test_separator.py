import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests.inputs.files import gz, read_chunks, tar, zst
from wdsbuild.errors import UsageError
from wdsbuild.options.table import Reading
from wdsbuild.read.chunks import CHUNK_BYTES
from wdsbuild.read.find.given import find_files
from wdsbuild.read.formats.plaintext import cut_text
from wdsbuild.read.mappers import TextMapper


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("separator", "text", "docs"),
    [
        ("line", "\na\n\n b \nc", ["a", " b ", "c"]),
        ("blank", " \n a\nb \n\n\t\n\nc\n ", [" a\nb ", "c"]),
        ("blank", "a\n\nb\n", ["a", "b"]),
        ("<|end|>", "a\n<|end|>\nb<|end|>c\n\n<|end|>\n\nd\n<|end|>\n", ["a", "b", "c\n", "\nd"]),
        ("<|end|>", "<|end|>\na\n<|end|>\n<|end|>\nb\n", ["a", "b"]),
        ("\n.*\n", "a .* é\n.*\nb", ["a .* é", "b"]),
    ],
)
def test_where_text_is_cut(folder, separator, text, docs, line_end):
    data = text.replace("\n", line_end).encode()
    assert folder.read("a.txt", data, separator=separator) == docs
    assert folder.read("wiki.raw.gz", gz(data), separator=separator) == docs
    assert folder.read("a.tar", tar({"a.txt": data, "b.txt": data}), separator=separator) == docs * 2
    assert folder.read("a.txt", data.decode().encode("utf-16"), separator=separator) == docs


@given(
    portions=st.lists(st.text("ab= \r\n", min_size=1, max_size=4), max_size=12),
    separator=st.sampled_from(["line", "blank", "==", "=a=", "\n\n", "\n=\n"]),
)
def test_the_portions_in_which_a_file_arrives_do_not_matter(portions, separator):
    def cut(texts):
        return [
            each
            for fragment in cut_text("a", [text.encode() for text in texts], separator)
            for each in fragment.passages
        ]

    assert cut(portions) == cut(["".join(portions)])


def test_a_large_file_comes_in_chunks(folder):
    (source,), _ = find_files(folder.put("a.txt.zst", zst(b"Some words\nand more.\n\n" * 200_000)))
    chunks = list(read_chunks(source, TextMapper(), Reading(separator="blank")))
    assert max(chunk.size for chunk in chunks) < 2 * CHUNK_BYTES
    assert sum(len(fragment.passages) for chunk in chunks for fragment in chunk.items) == 200_000


def test_errors_name_the_line(folder, monkeypatch):
    data = b"one\n\n\ntwo\nb\xffd\n\nthree"
    assert "a.txt, line 5" in folder.error("a.txt", data, separator="blank")
    assert folder.read("a.txt", data, separator="blank", on_error="skip") == ["one", "three"]
    monkeypatch.setattr("wdsbuild.read.formats.plaintext.MAX_RECORD_BYTES", 10)
    assert folder.read("a.txt", "short\n" * 9, separator="line") == ["short"] * 9
    assert "line 3: a document is larger" in folder.error("a.txt", "a\nb\n" + "c" * 11, separator="line")
    assert "pass --separator" in folder.error("a.txt", "short\n" * 9)


def test_the_command_line_and_a_mixed_source(folder):
    def build(*arguments):
        command = [sys.executable, "-m", "wdsbuild", "build", *arguments, "--validation-frac", "0", "--workers", "1"]
        subprocess.run(command, cwd=folder.path, check=True, capture_output=True)

    folder.put("a.txt", "one\n\t\ntwo\nthree")
    build("a.txt", "--separator", r"\n\t\n", "--tokenizer", "none", "--out", "plain")
    assert [sample["text"] for sample in wdsbuild.Dataset(folder.path / "plain")] == ["one", "two\nthree"]
    folder.put("mix.toml", '[[mix]]\ninput = "a.txt"\nweight = 1\nseparator = "line"')
    build("--config", "mix.toml", "--tokenizer", "bytes", "--seq-len", "2", "--out", "mixed")
    assert json.loads((folder.path / "mixed/manifest.json").read_text())["ledger"]["documents"]["read"] == 4


def test_a_stream_is_cut_too(folder):
    cut = wdsbuild.stream(folder.put("a.txt", "ab\ncd\n"), "bytes", 3, separator="line")
    whole = wdsbuild.stream(iter(["ab", "cd"]), "bytes", 3)
    assert [row.tolist() for row in cut] == [row.tolist() for row in whole] != []


@pytest.mark.parametrize("options", [{"separator": ""}, {"separator": "line", "chat": True}])
def test_wrong_uses(tmp_path, options):
    (tmp_path / "a.txt").write_text("a")
    with pytest.raises(UsageError, match="--separator"):
        wdsbuild.build(tmp_path / "a.txt", tmp_path / "out", **options)
