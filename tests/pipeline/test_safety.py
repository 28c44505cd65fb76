"""Crashes, resumes, refusals and rivals."""

import errno
import fcntl
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

import wdsbuild
from tests.corpora import build, command, cut_as_before, digests, rows, run, save, save_parts, texts
from tests.pipeline.test_corpus_steps import STEPS, name_of, options_for
from wdsbuild.containers.webdataset.container import WebDataset
from wdsbuild.store.tokenize import Tokenizing

QUICK = ("--tokenizer", "bytes", "--workers", 2)


def snapshot(out):
    """Every file but the two that name the folder or the time."""
    files = [path for path in out.rglob("*") if path.is_file() and path.name != "run.json" and path.suffix != ".index"]
    return {str(path.relative_to(out)): path.read_bytes() for path in files}


def fail_commit(patch, number):
    """The disk is full at the given commit."""
    commits, replace = itertools.count(), os.replace

    def failing(source, target):
        if next(commits) == number:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    patch.setattr(os, "replace", failing)


def crash_before_writing(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wdsbuild.pipeline.build.write", lambda *_: 1 / 0)
        build(*arguments, **options)


@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.parametrize("steps", [STEPS[0], STEPS[-1]], ids=name_of)
@cut_as_before()  # Each further shard would add commits, and so whole builds.
def test_a_failure_at_every_commit_resumes_to_the_same_bytes(small_units, monkeypatch, tmp_path, steps, replacing):
    first, second = (str(save_parts(tmp_path / str(seed), texts(30, seed) * 2, 2)) for seed in (1, 2))
    options = options_for(steps, first, second) | {"overwrite": replacing}
    build(out=tmp_path / "whole", **options)
    for commit in itertools.count():
        out = tmp_path / f"out{commit}"
        if replacing:
            build(first, out, seq_len=32, shards=5)
        with monkeypatch.context() as patch:
            fail_commit(patch, commit)
            try:
                build(out=out, **options)
                break
            except wdsbuild.Error as error:
                assert "No space left" in str(error) and "resume" in str(error)
        if (out / "manifest.json").exists():
            assert replacing and wdsbuild.verify(out)["shards"] > 5, "only the old dataset, whole, may be there"
        build(out=out, **options)
        assert snapshot(out) == snapshot(tmp_path / "whole")
    assert commit > 20


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


def start(*arguments):
    return subprocess.Popen(
        command(*arguments),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with SIGINT ignored, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def has_blocks(out):
    return any((out / ".wdsbuild-work").glob("[!.]*-*-*"))


@pytest.mark.parametrize("steps", STEPS, ids=name_of)
def test_a_killed_build_resumes_to_the_same_bytes(large_corpus, tmp_path, out, steps):
    other = save(tmp_path / "other.jsonl", texts(2000, 5, words=300))
    inputs = ["--mix", f"{large_corpus}=5", "--mix", f"{other}=1"] if steps["mix"] else [large_corpus, other]
    arguments = [
        "build",
        *inputs,
        *QUICK,
        "--shards",
        16,
        *(f"--{name}" for name in ("shuffle", "dedup") if steps[name]),
    ]
    assert run(*arguments, "--out", tmp_path / "whole").returncode == 0
    for moment in (lambda: has_blocks(out), (out / "train-000001.tar.gz").exists):
        with start(*arguments, "--out", out) as process:
            wait_for(moment, process)
            process.send_signal(signal.SIGSTOP)
            workers = psutil.Process(process.pid).children()
            process.kill()
        assert not (out / "manifest.json").exists()
    assert "Resuming" in run(*arguments, "--out", out).stderr
    assert snapshot(out) == snapshot(tmp_path / "whole")
    assert not [worker for worker in workers if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("victim", "number", "status", "message"),
    [
        ("driver", signal.SIGINT, 130, "Interrupted"),
        ("driver", signal.SIGTERM, 130, "Interrupted"),
        ("worker", signal.SIGKILL, 1, "A worker process was ended by SIGKILL"),
    ],
)
def test_signals_end_a_build_clearly(large_corpus, tmp_path, out, victim, number, status, message):
    arguments = ("build", large_corpus, "--out", out, *QUICK)
    with start(*arguments) as process:
        wait_for(lambda: has_blocks(out), process)
        driver = psutil.Process(process.pid)
        (driver if victim == "driver" else driver.children()[0]).send_signal(number)
        errors = process.communicate()[1]
    assert (process.returncode, message in errors, "Traceback" in errors) == (status, True, False)
    assert run(*arguments).returncode == 0
    build(large_corpus, tmp_path / "whole", seq_len=2048)
    assert digests(out) == digests(tmp_path / "whole")


def test_a_write_that_the_system_refuses_in_a_worker(large_corpus, out):
    arguments = ("build", large_corpus, "--out", out, *QUICK)
    failed = run(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert failed.returncode == 1 and "Free some space" in failed.stderr and "Traceback" not in failed.stderr
    assert run(*arguments).returncode == 0 and wdsbuild.verify(out)["ok"]


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_a_resume_redoes_only_what_is_missing_or_damaged(small_units, monkeypatch, corpus, tmp_path, out):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wdsbuild.pipeline.accounts.Accounting.manifest", lambda *_: 1 / 0)
        build(corpus, out, shards=4)
    for path in (next((out / ".wdsbuild-work").glob("*-*-*")), out / "train-000002.tar.gz"):
        data = path.read_bytes()
        path.write_bytes(data[:100] + bytes(50) + data[150:])  # As a power cut may leave it.
    encoded, written = spy(monkeypatch, Tokenizing, "write_section"), spy(monkeypatch, WebDataset, "write_shard")
    build(corpus, out, shards=4)
    assert (len(encoded), len(written)) == (1, 1)
    build(corpus, tmp_path / "whole", shards=4)
    assert snapshot(out) == snapshot(tmp_path / "whole")


def test_mending_a_bad_file_keeps_the_work_on_the_others(small_units, monkeypatch, corpus, out):
    good = (corpus / "part-4.jsonl.zst").read_bytes()
    (corpus / "part-4.jsonl.zst").write_bytes(good[:-20])
    with pytest.raises(wdsbuild.Error, match=r"part-4\.jsonl\.zst"):
        build(corpus, out)
    (corpus / "part-4.jsonl.zst").write_bytes(good)
    encoded = spy(monkeypatch, Tokenizing, "write_section")
    assert build(corpus, out)["ledger"]["documents"]["kept"] == 300 and len(encoded) == 1


def test_a_finished_build_is_up_to_date_even_when_moved(corpus, tmp_path, out, capsys):
    manifest = build(corpus, out)
    moved, corpus = shutil.move(out, tmp_path / "moved"), shutil.copytree(corpus, tmp_path / "copy")
    written = (moved / "train-000000.tar.gz").stat().st_mtime_ns
    assert build(corpus, moved, quiet=False, workers=2) == manifest
    assert "is up to date" in capsys.readouterr().err
    assert (moved / "train-000000.tar.gz").stat().st_mtime_ns == written
    (moved / "train-000000.tar.gz").unlink()
    assert build(corpus, moved) == manifest and wdsbuild.verify(moved)["ok"]


@pytest.mark.parametrize("finished", [False, True])
def test_changes_are_refused_by_name(monkeypatch, corpus, out, finished):
    build(corpus, out) if finished else crash_before_writing(monkeypatch, corpus, out)
    before = snapshot(out)

    def refused(message, **options):
        with pytest.raises(wdsbuild.Error, match=f"{message}.*--overwrite"):
            build(corpus, out, **options)
        assert snapshot(out) == before

    refused("--seq-len was 64, and is now 32", seq_len=32)
    refused("--min-chars was 0, and is now 5", min_chars=5)
    refused("the tokenizer is another", tokenizer="gpt2")
    save(corpus / "part-1.jsonl.zst", texts(60, 9))
    (corpus / "part-2.jsonl.zst").rename(corpus / "part-9.jsonl.zst")
    refused("changed: part-1.jsonl.zst; input added: part-9.jsonl.zst; input removed: part-2.jsonl.zst")


def test_a_generator_is_never_taken_for_the_same_input(documents, out):
    build(iter(documents), out)
    with pytest.raises(wdsbuild.Error, match="read only once"):
        build(iter(documents), out)


def test_overwrite_removes_only_our_files_and_only_once_the_new_input_is_read(corpus, tmp_path, out):
    build(corpus, out, shards=5, prefix="old", subset="few=train:3")
    mine = {"notes.txt": b"1", "old-train-000077.tar.gz": b"2", "blocks/keep": b"3", "README.md": b"4"}
    for name, data in mine.items():
        (out / name).write_bytes(data)
    before = snapshot(out)
    bad = tmp_path / "bad.jsonl"
    bad.write_text('{"text": "fine"}\n' * 99 + "{oops\n")
    for inputs, options in (
        (bad, {}),
        (tmp_path / "missing", {}),
        (corpus, {"tokenizer": tmp_path}),
        (corpus, {"seed": -1}),
    ):
        with pytest.raises(wdsbuild.Error):
            build(inputs, out, overwrite=True, **options)
        assert snapshot(out) == before
    build(corpus, out, overwrite=True)
    build(corpus, tmp_path / "fresh")
    assert snapshot(out) == snapshot(tmp_path / "fresh") | mine and not (out / "few.index").exists()


@pytest.mark.parametrize("name", ["train-000003.tar.gz", "manifest.json", "build.json", "train.index"])
def test_other_peoples_files_are_never_written_over(corpus, out, name):
    out.mkdir()
    (out / name).write_text("theirs")
    with pytest.raises(wdsbuild.Error, match=name):
        build(corpus, out, overwrite=True)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, "theirs")]


def test_two_builds_into_one_folder(large_corpus, out):
    rivals = [start("build", large_corpus, "--out", out, *QUICK, "--seed", seed) for seed in (1, 2)]
    messages = [rival.communicate()[1] for rival in rivals]
    assert sorted(rival.returncode for rival in rivals) == [0, 1], messages
    assert wdsbuild.verify(out)["ok"]


def test_a_locked_folder_is_refused(corpus, out, monkeypatch):
    monkeypatch.setattr("wdsbuild.dataset.guards.WAIT_SECONDS", 0)
    out.mkdir()
    holder = os.open(out, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    with pytest.raises(wdsbuild.Error, match="Another build is writing"):
        build(corpus, out, overwrite=True)
    os.close(holder)


def test_in_a_bucket_the_build_that_was_taken_over_stops(corpus, tmp_path, bucket, monkeypatch):
    out, write_shard = f"{bucket}/out", WebDataset.write_shard

    def rival_comes_first(*arguments):
        monkeypatch.setattr(WebDataset, "write_shard", write_shard)
        build(corpus, out, seed=2, overwrite=True)
        return write_shard(*arguments)

    monkeypatch.setattr(WebDataset, "write_shard", rival_comes_first)
    with pytest.raises(wdsbuild.Error, match="Another build has taken"):
        build(corpus, out, seed=1)
    build(corpus, tmp_path / "rival", seed=2)
    assert digests(out) == digests(tmp_path / "rival")


def test_a_script_needs_no_main_guard_and_may_have_threads(corpus, tmp_path, out):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, threading, time, wdsbuild\n"
        "print('ran')\n"
        "threading.Thread(target=time.sleep, args=(600,), daemon=True).start()\n"
        "wdsbuild.build(sys.argv[1], sys.argv[2], tokenizer='bytes', seq_len=64, workers=2, shards=4)\n"
        "print(sorted({'torch', 'jax', 'ray', 'webdataset', 'pyarrow', 'fsspec'} & set(sys.modules)))\n"
    )
    result = subprocess.run([sys.executable, script, corpus, out], capture_output=True, text=True)
    assert result.stdout == "ran\n[]\n", result.stderr
    assert "worker 1" in (out / "run.json").read_text()


def test_no_work_files_are_left_and_the_output_is_not_read(corpus, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/mine").write_text("x")
    first = build(corpus, corpus / "out", work_dir=tmp_path / "work", shuffle=True, dedup=True)
    assert build(corpus, corpus / "out", shuffle=True, dedup=True, overwrite=True) == first
    assert os.listdir(tmp_path / "work") == ["mine"] and not list(corpus.rglob(".*"))


def test_a_small_disk_is_warned_of(corpus, out, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    build(corpus, out)
    assert "which has 1.0 kB free" in capsys.readouterr().err


def test_files_that_agree_in_name_size_time_and_head_are_not_confused(small_units, tmp_path, out):
    for language in ("de", "en"):
        os.utime(save(tmp_path / "in" / language / "part.jsonl", ["x" * 70_000, language]), ns=(0, 0))
    build(tmp_path / "in", out, tokenizer="none", validation_frac=0)
    assert rows(out, member="txt")[1::2] == ["de", "en"]


def test_a_users_data_in_the_output_folder_is_listed_as_passed_over(tmp_path):
    for seed, language in enumerate(("de", "en")):
        save(tmp_path / language / "a.jsonl", texts(50, seed))
    for _ in range(2):
        ledger = build(tmp_path, tmp_path / "en", overwrite=True)["ledger"]
        assert ledger["passed_over_names"] == [f"{tmp_path}/en/a.jsonl (in the output folder)"]


@pytest.mark.parametrize("name", ["manifest.json", "blocks/train-000000.idx"])
def test_a_finished_build_with_a_damaged_side_file_is_built_again(corpus, out, name):
    build(corpus, out)
    (out / name).write_bytes(b"")
    build(corpus, out)
    assert wdsbuild.verify(out)["ok"]
