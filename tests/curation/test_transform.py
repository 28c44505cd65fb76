import json
import threading

import pyarrow
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, rows, run, save, texts
from wdsbuild.errors import InputError, UsageError

CODE = """
import threading
import words

LOCK = threading.Lock()  # Stands for a model that cannot be pickled.

def clean(record):
    with LOCK:
        return None if record["n"] % 2 else {"text": words.shout(record["body"])}

def broken(record):
    return {"text": record["body"] * (1 // (2 - record["n"]))}
"""
RECORDS = [{"body": f"doc {n}", "n": n} for n in range(6)]
TEXT = ("--tokenizer", "none", "--validation-frac", 0)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    (tmp_path / "words.py").write_text("def shout(text):\n    return text.upper()\n")
    save(tmp_path / "a.jsonl", RECORDS)
    return tmp_path


def transformed(project, name, *options):
    return run("build", "a.jsonl", "--out", "out", *TEXT, "--transform", name, *options, cwd=project)


@pytest.mark.parametrize("name", ["mine.py:clean", "mine:clean"])
def test_a_named_function_rewrites_and_drops(project, name):
    assert transformed(project, name, "--workers", 2, "--where", "n > 0").returncode == 0
    assert rows(project / "out", member="txt") == ["DOC 2", "DOC 4"]
    details = pyarrow.parquet.read_table(project / "out/documents")["detail"].to_pylist()
    assert details[:3] == ["--where n > 0", f"--transform {name}", None]


def test_changed_code_is_another_build(project):
    (project / "mine.py").write_text(CODE + "clean.cache_key = 1\n")
    assert transformed(project, "mine.py:clean").returncode == 0
    assert "up to date" in transformed(project, "mine.py:clean").stderr
    for file, old, new in (("mine.py", "% 2", "% 3"), ("words.py", "upper()", "title() * 1")):
        (project / file).write_text((project / file).read_text().replace(old, new))
        assert "the code of --transform" in transformed(project, "mine.py:clean").stderr
        assert transformed(project, "mine.py:clean", "--overwrite").returncode == 0
    assert rows(project / "out", member="txt") == ["Doc 0", "Doc 3"]


LISTED = """
import numpy

AT_IMPORT = numpy.fromfile("banned.bin", "u1")

def early(record):
    return None if record["n"] in AT_IMPORT else {"text": record["body"]}

def late(record):
    return None if record["n"] in numpy.fromfile("banned.bin", "u1") else {"text": record["body"]}

def keyed(record):
    return late(record)

keyed.cache_key = open("banned.bin", "rb").read()
"""


@pytest.mark.parametrize("name", ["early", "late", "keyed"])
def test_a_changed_list_is_never_up_to_date(project, name):
    (project / "listed.py").write_text(LISTED)
    (project / "banned.bin").write_bytes(bytes([0, 1, 2, 3]))
    assert transformed(project, f"listed.py:{name}").returncode == 0
    assert ("up to date" in transformed(project, f"listed.py:{name}").stderr) == (name == "keyed")
    (project / "banned.bin").write_bytes(bytes([2, 3, 4, 5]))
    refused = transformed(project, f"listed.py:{name}")
    assert refused.returncode == 1 and "cache_key" in refused.stderr and "--overwrite" in refused.stderr
    assert transformed(project, f"listed.py:{name}", "--overwrite").returncode == 0
    assert rows(project / "out", member="txt") == ["doc 0", "doc 1"]


def test_no_resume_or_store_reuses_the_work_of_an_old_list(project, monkeypatch):
    banned = project / "banned.txt"
    banned.write_text("doc 0")

    def keep(record):
        return None if record["body"] in banned.read_text() else {"text": record["body"]}

    def interrupt(*arguments):
        raise KeyboardInterrupt

    corpus, store = project / "a.jsonl", project / "store"
    options = {"tokenizer": "none", "validation_frac": 0, "transform": keep}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("wdsbuild.pipeline.build.plan_build", interrupt)
        build(corpus, project / "out", **options)
    wdsbuild.tokenize(corpus, store, tokenizer="bytes", transform=keep, workers=1)

    banned.write_text("doc 1, doc 2, doc 3, doc 4")
    build(corpus, project / "out", **options)
    assert rows(project / "out", member="txt") == ["doc 0", "doc 5"]
    with pytest.raises(UsageError, match="Leave the option out to take the store as it is"):
        build(store, project / "built", transform=keep, seq_len=4)
    assert build(store, project / "built", seq_len=4)["ledger"]["documents"]["kept"] == 5
    again = wdsbuild.tokenize(corpus, store, tokenizer="bytes", transform=keep, workers=1, overwrite=True)
    assert again["counts"]["documents"] == 2

    keep.cache_key = banned.read_text()
    wdsbuild.tokenize(corpus, store, tokenizer="bytes", transform=keep, workers=1, overwrite=True)
    assert build(store, project / "keyed", transform=keep, seq_len=4)["ledger"]["documents"]["kept"] == 2
    keep.cache_key = banned
    with pytest.raises(UsageError, match="Make it a string"):
        build(corpus, project / "wrong", **options)


def test_an_exception_names_the_record_and_shows_only_the_users_traceback(project):
    result = transformed(project, "mine.py:broken", "--workers", 2)
    assert result.returncode == 1 and "a.jsonl, line 3: --transform mine.py:broken raised ZeroDivision" in result.stderr
    assert result.stderr.count('  File "') == 1 and '1 // (2 - record["n"])' in result.stderr
    result = transformed(project, "mine.py:broken", "--on-error", "skip", "--json")
    assert json.loads(result.stdout)["ledger"]["documents"]["skipped"] == {"bad_record": 1, "empty": 4}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py", "FILE.py:NAME"),
        ("absent.py:clean", "Cannot read"),
        ("mine.py:absent", "no function absent"),
        ("absent:clean", "No module named"),
        ("bad.py:clean", "SyntaxError"),
    ],
)
def test_a_wrong_name(project, name, message):
    (project / "bad.py").write_text("def (")
    result = transformed(project, name)
    assert result.returncode == 2 and message in result.stderr and "wdsbuild/" not in result.stderr


def test_workers_that_are_not_forked_load_their_own(project, monkeypatch):
    monkeypatch.setattr("wdsbuild.pipeline.prepare.has_one_thread", lambda: False)
    options = {"tokenizer": "none", "validation_frac": 0, "workers": 2}
    build(project / "a.jsonl", project / "out", transform=f"{project}/mine.py:clean", **options)
    assert rows(project / "out", member="txt") == ["DOC 0", "DOC 2", "DOC 4"]
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to the workers"):
        build(project / "a.jsonl", project / "other", transform=lambda record: lock and record, **options)


def test_a_lambda_in_a_build_a_reader_and_a_stream(tmp_path):
    documents = texts(60)
    table = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"body": documents}), table)
    change = lambda record: {"text": record["body"] + "\ud800", "id": "x"} if len(record["body"]) % 2 else None  # noqa: E731
    wanted = [text + "\ufffd" for text in documents if len(text) % 2]
    assert list(wdsbuild.Reader(table, transform=change)) == wanted
    manifest = build(table, tmp_path / "out", transform=change, validation_frac=0, workers=2, id_key="id")
    assert_balanced(manifest)
    assert manifest["recipe"]["transform"] == "<lambda>" and wdsbuild.trace(tmp_path / "out", 0)[0]["id"] == "x"
    assert [row.tolist() for row in wdsbuild.stream(table, "bytes", 64, transform=change)] == rows(tmp_path / "out")


def test_a_text_file_is_a_record_too(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    reader = wdsbuild.Reader(tmp_path / "a.txt", separator="line", transform=lambda r: {"text": r["text"][::-1]})
    assert list(reader) == ["eno", "owt"]


def test_a_drop_without_a_reason_is_refused():
    with pytest.raises(InputError, match=r'returned the class Drop.*wdsbuild\.Drop\("spam"\)'):
        list(wdsbuild.Reader(RECORDS, transform=lambda record: wdsbuild.Drop))


def test_a_test_in_place_of_a_function_is_refused():
    with pytest.raises(InputError, match=r"returned a bool\. Return a record, or None"):
        list(wdsbuild.Reader(RECORDS, transform=lambda record: record["n"] > 2))
