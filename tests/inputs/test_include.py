"""--include: each matching file of a tree of code is one record, and every other file is counted."""

import gzip
import io
import os
import random
import shutil
import tarfile
import zipfile

import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, digests, manifest_of, rows, run, save
from tests.pipeline.test_safety import crash_before_writing
from tests.servers import http_server
from wdsbuild import storage
from wdsbuild.errors import InputError, UsageError
from wdsbuild.inspection.dropped import dropped_records
from wdsbuild.read import code
from wdsbuild.reader import Reader

TEXTS = {
    "README.md": "# Repositories\n",
    "a/LICENSE": "Take it.\n",
    "a/crlf.py": "one = 1\r\ntwo = 2\r\n",
    "a/data.csv": "text,n\nx,1\n",
    "a/data.json": '{"text": "not a record"}\n{"text": "nor this"}\n',
    "a/lang=en/words.txt": "A story.<|endoftext|>" * 300,
    "a/page.html": "<!doctype html><p>Hello</p>",
    "a/removed/old.jsonl": "{oops\n",
    "a/src/deep/x.c": "int x;\n",
    "a.b/odd [1] *?\n\u00e9.py": "odd = True\n",
    "b/dev/d.py": "dev = 1\n",
    "b/test/t.py": "test = 1\n",
    "b/train/t.py": "train = 1\n",
}
ENCODED = {
    "c/bom.py": ("bom = '\u00e9'\n", "utf-8-sig"),
    "c/declared.py": ("# coding: latin-1\nname = '\u00e9'\n", "latin-1"),
    "c/wide.cs": ("class \u00c9 {}\r\n", "utf-16"),
}
OTHERS = {
    "a/.git/HEAD": b"ref: refs/heads/main\n",
    "a/.git/hooks/x.py": b"hook = 1\n",
    "a/.env": b"KEY=1\n",
    "a/.github/ci.yml": b"on: push\n",
    "a/data.json.gz": gzip.compress(b"{}", mtime=0),
    "a/fixture.zip": b"PK\3\4 damaged on purpose",
    "a/late.bin": b"x" * 9000 + b"\0",
    "b/__init__.py": b"",
    "b/model.py": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "c/latin.c": b"/* caf\xe9 */\n",
}
SKIPPED = {"archive": 1, "binary": 2, "empty": 1, "git": 2, "hidden": 2, "lfs_pointer": 1, "link": 2, "not_utf8": 1}
EXPECTED = TEXTS | {path: text for path, (text, _) in ENCODED.items()}


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


@pytest.fixture
def tree(tmp_path):
    encoded = {path: text.encode(encoding) for path, (text, encoding) in ENCODED.items()}
    folder = write(tmp_path / "tree", TEXTS | encoded | OTHERS)
    (folder / "b/link.py").symlink_to("dev/d.py")
    (folder / "b/loop").symlink_to("..")
    return folder


def pack(folder, archive, method=zipfile.ZIP_DEFLATED):
    """An archive of what a folder holds, in no order."""
    paths = sorted(folder.rglob("*"))
    random.Random(0).shuffle(paths)
    if archive.suffix != ".zip":
        with tarfile.open(archive, "w" if archive.suffix == ".tar" else "w:gz") as tar:
            for path in paths:
                tar.add(path, f"./{path.relative_to(folder)}", recursive=False)
        return archive
    with zipfile.ZipFile(archive, "w", method) as zipped:
        for path in paths:
            if path.is_symlink():
                link = zipfile.ZipInfo(str(path.relative_to(folder)))
                link.external_attr = 0o120777 << 16
                zipped.writestr(link, os.readlink(path))
            else:
                zipped.write(path, path.relative_to(folder))
    return archive


def read(inputs, include="*", **options):
    reader = Reader(inputs, records=True, include=include, **options)
    return list(reader), reader.tally.skipped


def paths(inputs, include, **options):
    return [record["path"] for record in read(inputs, include, **options)[0]]


def test_each_file_is_a_record_or_is_counted(tree):
    records, skipped = read(tree)
    assert records == [
        {"text": text, "path": path, "repo": path.split("/")[0] if "/" in path else ""}
        for path, text in EXPECTED.items()
    ]
    assert skipped == SKIPPED
    assert list(Reader(tree, include="*")) == list(EXPECTED.values())


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.zip", "bzip2.zip", "download"])
def test_an_archive_gives_what_its_folder_does(tree, tmp_path, name):
    archive = pack(tree, tmp_path / name, zipfile.ZIP_BZIP2 if "bzip2" in name else zipfile.ZIP_DEFLATED)
    assert read(archive) == read(tree)
    assert read(archive, "*.py") == read(tree, "*.py")


def test_shards_are_the_same_from_anywhere(tree, tmp_path, bucket):
    build(tree, tmp_path / "folder", include="*")
    assert manifest_of(tmp_path / "folder")["ledger"]["documents"]["skipped"] == SKIPPED
    assert_balanced(manifest_of(tmp_path / "folder"))
    assert list(manifest_of(tmp_path / "folder")["splits"]) == ["train", "validation"]
    for path in [*EXPECTED, *OTHERS]:
        storage.write(f"{bucket}/tree/{path}", (tree / path).read_bytes())
    wdsbuild.tokenize(pack(tree, tmp_path / "x.tgz"), tmp_path / "store", include="*", tokenizer="bytes", quiet=True)
    build(tmp_path / "store", tmp_path / "0")
    with http_server(tmp_path) as server:
        build(f"{server.url}/x.tgz", tmp_path / "1", include="*", workers=2)
        pack(tree, tmp_path / "x.zip")
        assert read(f"{server.url}/x.zip") == read(tree)
    build(f"{bucket}/tree", tmp_path / "2", include="*")
    assert [digests(tmp_path / name) for name in "012"] == [digests(tmp_path / "folder")] * 3


@pytest.mark.parametrize(
    ("include", "expected"),
    [
        ("t.py", ["b/test/t.py", "b/train/t.py"]),
        ("src/**/*.c", ["a/src/deep/x.c"]),
        ("*.{csv,html}", ["a/data.csv", "a/page.html"]),
        (["LICENSE", "**/*.md"], ["README.md", "a/LICENSE"]),
        ("/*", ["README.md"]),
        ("./b/dev/", ["b/dev/d.py"]),
        (".github/*.yml", ["a/.github/ci.yml"]),
    ],
)
def test_patterns(tree, include, expected):
    assert paths(tree, include) == expected


def test_a_pattern_that_matches_nothing_is_refused(tree, tmp_path):
    for given in (tree, pack(tree, tmp_path / "x.tar")):
        with pytest.raises(InputError, match=r"--include '\*\.rs' matches no file"):
            read(given, ["*.py", "*.rs"])
        with pytest.raises(InputError, match=r"Spell out the dot .* a/\.github/ci\.yml"):
            read(given, "*.yml")
        with pytest.raises(InputError, match="matches no file"):
            read(given, ".git/**")


def test_what_cannot_go_with_include_is_refused(tree):
    with pytest.raises(UsageError, match="--separator"):
        read(tree, separator="line")
    with pytest.raises(UsageError, match="--text-key"):
        read(tree, text_key="content")
    with pytest.raises(UsageError, match="folders and archives"):
        read([{"text": "a"}])


def test_a_source_tree_without_include_is_told_the_option(tmp_path):
    sources = {f"{name}.rs": "fn main() {}" for name in "abcd"}
    for folder in (write(tmp_path / "a", sources), write(tmp_path / "b", sources | {"notes.txt": "Notes."})):
        with pytest.raises(InputError, match="--include"):
            Reader(folder)


def test_encoding_is_for_the_files_that_are_not_utf8(tree):
    records, _ = read(tree, "c/*", encoding="cp1252")
    assert {record["path"]: record["text"] for record in records} == {
        path: text for path, (text, _) in ENCODED.items()
    } | {"c/latin.c": "/* caf\u00e9 */\n"}


def test_archives_at_the_top_of_a_folder_are_repositories(tmp_path):
    project = write(tmp_path / "project", {"src/x.py": "x = 1", "y.py": "y = 1"})
    folder = write(tmp_path / "all", {"loose/z.py": "z = 1", "no.tgz": gzip.compress(b"no tar")})
    pack(project, folder / "p.tar.gz")
    pack(project, folder / "q.zip")
    expected = ["loose/z.py", "p.tar.gz/src/x.py", "p.tar.gz/y.py", "q.zip/src/x.py", "q.zip/y.py"]
    assert paths(folder, "*.py") == expected
    assert read(folder)[1] == {"binary": 1}
    assert read(pack(folder, tmp_path / "all.tar")) == read(folder)


def test_several_folders_are_each_a_repository(tree):
    expected = ["a/crlf.py", "b/dev/d.py", "b/test/t.py", "b/train/t.py"]
    assert paths([tree / "a", tree / "b"], "*.py") == paths(f"{tree}/[ab]", "*.py") == expected
    records, skipped = read([tree / "b/dev", tree / "b/dev/d.py", tree / "README.md"], "*.py")
    assert len(records) == 1 and skipped == {"already_read": 1, "not_included": 1}


def test_odd_files_do_not_stop_a_build(tmp_path, monkeypatch):
    monkeypatch.setattr(code, "MAX_RECORD_BYTES", 500)
    folder = write(tmp_path / "tree", {os.fsdecode(b"r/caf\xe9.py"): "x" * 200, "r/huge.py": "x" * 501})
    os.mkfifo(folder / "r/pipe.py")
    build(folder, tmp_path / "out", include="*.py", keep="path", validation_frac=0)
    assert manifest_of(tmp_path / "out")["ledger"]["documents"]["skipped"] == {"too_large": 1, "unreadable": 1}
    assert paths(folder, "*.py") == paths(pack(folder, tmp_path / "x.tar"), "*.py") == ["r/caf\ufffd.py"]


def test_a_damaged_archive_stops_a_build(tree, tmp_path):
    archive = pack(tree, tmp_path / "x.tar")
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(InputError, match="cut short"):
        read(archive)
    assert 0 < len(read(archive, on_error="skip")[0]) < len(EXPECTED)
    archive.write_text("<html>Not found</html>")
    with pytest.raises(InputError, match="error page"):
        read(archive)


def test_a_large_archive_is_sorted_in_runs_and_the_last_of_a_name_counts(tree, tmp_path, monkeypatch):
    archive = pack(tree, tmp_path / "x.tar")
    with tarfile.open(archive, "a") as tar:
        entry = tarfile.TarInfo("README.md")
        entry.size = 3
        tar.addfile(entry, io.BytesIO(b"New"))
    records, skipped = read(archive, "*.md")
    assert [record["text"] for record in records] == ["New"] and skipped["replaced"] == 1
    monkeypatch.setattr(code, "SORTED_BYTES", 2000)
    records, skipped = read(pack(tree, archive))
    assert {record["path"]: record["text"] for record in records} == EXPECTED and skipped == SKIPPED


def test_builds_inside_the_tree_are_not_read(tree, tmp_path):
    build(tree, tree / "first", include="*")
    build(tree, tree / "first", include="*")
    build(tree, tree / "b/second", include="*")
    assert digests(tree / "first") == digests(tree / "b/second")
    records, skipped = read(tree)
    assert len(records) == len(EXPECTED) and skipped["earlier_build"] > 10
    assert read(pack(tree, tmp_path / "x.tar")) == (records, skipped)


def test_a_build_is_known_by_its_matching_files_and_their_paths(tree, tmp_path, monkeypatch):
    options = {"inputs": tree, "include": "*.py", "keep": "repo", "seq_len": 8}
    build(out=tmp_path / "whole", **options)
    crash_before_writing(monkeypatch, out=tmp_path / "out", **options)
    write(tree, {"a/.git/FETCH_HEAD": "new", "build.log": "new"})
    build(out=tmp_path / "out", **options)
    wdsbuild.build(out=tmp_path / "again", config=tmp_path / "whole/recipe.toml", quiet=True)
    assert digests(tmp_path / "out") == digests(tmp_path / "again") == digests(tmp_path / "whole")
    shutil.move(tree / "c", tree / "d")
    with pytest.raises(wdsbuild.Error, match=r"c/bom\.py"):
        build(out=tmp_path / "out", **options)


def test_fields_filter_and_group(tmp_path):
    files = {f"r{repo}/{name}.py": f"r{repo} {name}" for repo in range(20) for name in ("a", "b", "test_a")}
    folder = write(tmp_path / "tree", files | {"0.py": b"\0"})
    for number, given in enumerate((folder, pack(folder, tmp_path / "x.zip"))):
        out = tmp_path / str(number)
        options = {"keep": "repo,path", "group_by": "repo", "where": "'test_' not in path", "validation_frac": 0.3}
        build(given, out, include="*.py", tokenizer="none", **options)
        held_out = rows(out, "validation", "txt")
        assert held_out and held_out == [f"{text.split()[0]} {name}" for text in held_out[::2] for name in "ab"]
        (dropped,) = dropped_records(str(out), "filtered", 0, 1)
        assert (dropped["text"], dropped["fields"]["path"]) == ("r0 test_a", "r0/test_a.py")
        assert dropped_records(str(out), "binary", 0, 1)[0]["file"] == f"{given}/0.py"


def test_a_split_that_one_group_leaves_empty_names_the_grouping(tmp_path, capsys):
    folder = write(tmp_path / "tree", {f"repos/r{repo}/a.py": f"r{repo}" for repo in range(20)})
    build(folder, tmp_path / "out", include="*.py", tokenizer="none", group_by="repo", validation_frac=0.01)
    assert "no group was routed to it. --group-by repo" in capsys.readouterr().err


def test_one_source_of_a_mix_and_a_stream(tree, tmp_path):
    prose = save(tmp_path / "prose.jsonl", ["Rain fell all day."] * 20)
    config = tmp_path / "mix.toml"
    config.write_text(
        f'[[mix]]\ninput = "{tree}"\nweight = 1\ninclude = "*.py"\n[[mix]]\ninput = "{prose}"\nweight = 1\n'
    )
    result = run("build", "--config", config, "--out", tmp_path / "out", "--tokenizer", "bytes", "--seq-len", 8)
    assert result.returncode == 0, result.stderr
    text = bytes(token for row in rows(tmp_path / "out") for token in row if token < 256)
    assert b"= 1" in text and b"Rain" in text
    streamed = [
        list(wdsbuild.stream(given, "bytes", 1, include="*.py")) for given in (tree, pack(tree, tmp_path / "x.tar"))
    ]
    assert [bytes(int(token) for (token,) in own if token < 256).decode() for own in streamed] == [
        "".join(text for path, text in EXPECTED.items() if path.endswith(".py"))
    ] * 2
