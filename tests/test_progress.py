"""What a user sees while waiting. The clock is a fake one."""

import json
import sys
from itertools import count

import pytest

import wdsbuild
from wdsbuild.execution import progress as module
from wdsbuild.execution.progress import BYTES, Progress


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def wait(seconds_each):
    """Four equal steps through 400 MB."""
    clock = Clock()
    progress = Progress(False, clock)
    with progress.activity("tokenizing", 400_000_000, BYTES):
        for _ in range(4):
            clock.now += seconds_each
            progress.advance(100_000_000)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_what_takes_no_time_prints_nothing(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    wait(0.2)
    assert capsys.readouterr().err == ""


def test_a_log_gets_a_line_now_and_then(capsys):
    wait(20)
    assert capsys.readouterr().err.splitlines() == [
        "tokenizing: 50% of 400 MB, 5.0 MB/s, 40 s left",
        "tokenizing: 100% of 400 MB, 5.0 MB/s, 0 s left",
        "tokenizing: 400 MB in 1 min 20 s, 5.0 MB/s",
    ]


def test_a_terminal_gets_a_bar_and_keeps_one_line(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    wait(2)
    drawn = capsys.readouterr().err.split("\r\x1b[K")
    assert drawn[1] == "tokenizing: [#####               ] 25% of 400 MB, 50 MB/s, 6 s left"
    assert drawn[-1] == "tokenizing: 400 MB in 8 s, 50 MB/s\n"


@pytest.mark.parametrize("packing", [{}, {"pack": "best-fit"}, {"pack": "no-wrap"}])
def test_each_activity_of_a_build_has_one_bar_that_ends_full(tmp_path, monkeypatch, packing):
    corpus = tmp_path / "in.jsonl"
    corpus.write_text("".join(json.dumps({"text": f"Text {n} " * 9, "id": n, "g": n // 2}) + "\n" for n in range(90)))
    options = {"tokenizer": "bytes", "seq_len": 16, "near_dedup": True, "validation_tokens": 200, "group_by": "g"}
    wdsbuild.build(corpus, tmp_path / "first", limit=40, quiet=True, **options)

    ticks = count(step=60)
    monkeypatch.setattr("wdsbuild.pipeline.job.Progress", lambda quiet: Progress(quiet, lambda: next(ticks)))
    ends = []
    monkeypatch.setattr(module._Activity, "result", lambda activity, now: ends.append(activity) or "")
    wdsbuild.build(
        corpus, tmp_path / "out", after=[tmp_path / "first"], shuffle=True, id_key="id", **options, **packing
    )

    measured = [activity for activity in ends if activity.total]
    assert [activity.name for activity in measured] == [
        "tokenizing",
        "assigning splits",
        "deduplicating",
        "finding text trained on before",
        "holding out validation",
        "keeping held-out text out of train",
        "packing",
        "shuffling",
        "indexing ids",
        "writing",
    ]
    assert [activity.done for activity in measured] == pytest.approx([activity.total for activity in measured])
