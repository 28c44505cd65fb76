import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

import wdsbuild
from tests.corpora import command, rows, run, save, texts
from wdsbuild.options.fields import OPTIONS, flag_of


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(tmp_path / "in.jsonl", texts(200))


def test_a_build_prints_its_ledger_and_lines_that_load_it(corpus):
    result = run("build", "--out", "it's here", corpus, "--tokenizer", "bytes", "--seq-len", 32)
    assert result.returncode == 0 and "\r" not in result.stderr and "encode: done" in result.stderr
    assert "documents: 200 read = 200 kept + 0 skipped" in result.stdout
    names = {}
    exec(result.stdout.partition("Load it with:")[2].replace("\n  ", "\n"), names)
    assert next(iter(names["batches"]))["input_ids"].shape == (8, 32)
    assert next(iter(names["samples"]))["input_ids.npy"].shape == (32,)


def test_a_terminal_gets_a_bar_with_rate_and_time_left(corpus):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(command("build", corpus, "--out", "out", "--tokenizer", "bytes"), stderr=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    assert b"encode : 100%" in shown and b"<00:00" in shown and b"B/s" in shown


def test_escapes_json_and_dry_run(corpus):
    options = ("--out", "out", "--tokenizer", "none", "--validation-frac", 0)
    options += ("--template", r"{system_prompt}\n{text}\t\\n", "--system-prompt", r"a \times b")
    assert "documents: 200" in run("build", corpus, *options, "--dry-run").stdout and not os.path.exists("out")
    assert json.loads(run("build", corpus, *options, "--json").stdout)["splits"]["train"]["samples"] == 200
    assert rows("out", member="txt")[0] == f"a \\times b\n{texts(1)[0]}\t\\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "No command"),
        ("biuld", 2, "invalid choice"),
        ("build in.jsonl", 2, "--out DIR"),
        ("build --out o", 2, "No input"),
        ("build in.jsonl --out o --seq_len 5", 2, "did you mean --seq-len?"),
        ("build in.jsonl --out o --workers none", 2, "--workers takes"),
        ("build in.jsonl --out http://127.0.0.1:1/o", 2, "--url-prefix"),
        ("build in.jsonl --out s3:// --tokenizer bytes", 2, "not a whole URL"),
        ("build in.jsonl --out s3:/bucket/o --tokenizer bytes", 2, "not a whole URL"),
        ("build in.jsonl --out o --tokenizer bytes --max-size 500", 2, "500MB"),
        ("build **/*.jsonl --out . --tokenizer bytes", 1, "in.jsonl (in the output folder)"),
        ("verify nothere", 1, "no folder"),
        ("build nope.jsonl --out o", 1, "nope.jsonl"),
        ("build in.jsonl --out in.jsonl --tokenizer bytes", 1, "it is a file"),
        ("build in.jsonl --out o --tokenizer bytes --text-key body", 1, "--text-key"),
        ("verify .", 1, "no manifest.json"),
        ("report . --out manifest.json", 2, ".html"),
    ],
)
def test_wrong_calls(corpus, arguments, status, message):
    result = run(*arguments.split())
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr and "Traceback" not in result.stderr
    assert os.listdir() == ["in.jsonl"]


def test_help_lists_every_option_and_imports_nothing_heavy():
    result = subprocess.run([sys.executable, "-X", "importtime", *command("build", "--help")[1:]], capture_output=True)
    assert all(flag_of(name).encode() in result.stdout for name in OPTIONS)
    assert b"numpy" not in result.stderr and b"wdsbuild.cli" in result.stderr
    assert run("--version").stdout == f"wdsbuild {wdsbuild.__version__}\n"


def test_bash_completes_options():
    ask = 'COMP_WORDS=(wdsbuild build --seq); COMP_CWORD=2; _shtab_wdsbuild; echo "${COMPREPLY[@]}"'
    script = run("completion", "bash").stdout + "\n" + ask
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split() == ["--seq-len"]


def test_every_public_name_is_there():
    assert all(getattr(wdsbuild, name) for name in wdsbuild.__all__)
