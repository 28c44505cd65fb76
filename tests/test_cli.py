import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import wdsbuild
from tests.corpora import build, command, rows, run, save, texts
from tests.tokenizing.samples import SMOLLM
from wdsbuild.options.table import OPTIONS, flag_of, tokenize_options


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(tmp_path / "in.jsonl", texts(200))


def test_a_build_prints_its_ledger_and_lines_that_load_it(corpus):
    result = run("build", "--out", "it's here", corpus, "--tokenizer", "bytes", "--seq-len", 32)
    assert result.returncode == 0 and "\r" not in result.stderr
    assert "documents: 200 read = 200 kept + 0 skipped" in result.stdout
    names = {}
    exec(result.stdout.partition("Load it with:")[2].replace("\n  ", "\n"), names)
    assert next(iter(names["batches"]))["input_ids"].shape == (8, 32)
    assert next(iter(names["samples"]))["input_ids.npy"].shape == (32,)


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
        ("build in.jsonl --out o --pad-sid left", 2, "did you mean --pad-side?). See `wdsbuild build --help-all`"),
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


@pytest.mark.parametrize("flag", ["--help", "--help-all"])
def test_help_imports_nothing_heavy(flag):
    result = subprocess.run([sys.executable, "-X", "importtime", *command("build", flag)[1:]], capture_output=True)
    assert result.returncode == 0 and b"numpy" not in result.stderr and b"wdsbuild.cli" in result.stderr


def test_version():
    assert run("--version").stdout == f"wdsbuild {wdsbuild.__version__}\n"


@pytest.mark.parametrize(("name", "options"), [("build", OPTIONS), ("tokenize", tokenize_options())])
def test_help_fits_a_screen_and_names_the_way_to_every_option(name, options):
    lines = run(name, "--help").stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert f"wdsbuild {name} --help-all" in lines[-1]
    common = set(re.findall(r"--[a-z-]+", "\n".join(lines)))
    every = set(re.findall(r"(?m)^  (--[a-z-]+)", run(name, "--help-all").stdout))
    assert common < every == {*map(flag_of, options), "--out", "--config", "--json", "--help-all"}


@pytest.mark.parametrize("name", ["build", "tokenize"])
def test_the_examples_in_the_help_run(corpus, name):
    for seed, folder in enumerate(("corpus", "web", "code")):
        save(Path(folder, "0.jsonl"), [{"text": text, "url": text[:9], "score": 1} for text in texts(300, seed)])
    save(Path("chats.jsonl"), [{"prompt": text, "completion": "Yes."} for text in texts(50)])
    if name == "build":
        build(corpus, "earlier", tokenizer=SMOLLM)
        os.rename("earlier/tokenizer", "my-model")
    examples = re.findall(r"(?m)^  wdsbuild (.*)", run(name, "--help").stdout)
    assert len(examples) >= 2
    for example in examples:
        result = run(*shlex.split(example))
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("start", "flag"), [("--seq", "--seq-len"), ("--ray", "--ray-address")])
def test_bash_completes_common_and_other_options(start, flag):
    ask = f'COMP_WORDS=(wdsbuild build {start}); COMP_CWORD=2; _shtab_wdsbuild; echo "${{COMPREPLY[@]}}"'
    script = run("completion", "bash").stdout + "\n" + ask
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split() == [flag]


def redirected(redirection, *arguments, unbuffered=""):
    shell = ["bash", "-c", f'exec "$@" {redirection}', "bash", *command(*arguments)]
    return subprocess.run(shell, capture_output=True, text=True, env=os.environ | {"PYTHONUNBUFFERED": unbuffered})


needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@needs_full_device
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [("verify out --json", ""), ("inspect out", "1"), ("completion bash", ""), ("--version", "1"), ("build -h", "")],
)
def test_a_result_that_cannot_be_written_is_an_error(corpus, arguments, unbuffered, redirection):
    build(corpus, "out")
    result = redirected(redirection, *arguments.split(), unbuffered=unbuffered)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("error: Cannot write to standard output")


@needs_full_device
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_messages_that_cannot_be_written_change_nothing_else(corpus, redirection):
    built = redirected(redirection, "build", corpus, "--out", "out", "--tokenizer", "bytes", "--seq-len", 8, "--json")
    assert built.returncode == 0 and json.loads(built.stdout)["splits"] and wdsbuild.verify("out")["ok"]
    for arguments, status in [(["verify", "nothere"], 1), (["biuld"], 2), ([], 2)]:
        result = redirected(redirection, *arguments)
        assert (result.returncode, result.stdout) == (status, "")


def test_a_reader_that_has_gone_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(command("--help"), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")


INTERRUPTING = """
import runpy, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)

def plainly():
    signal.raise_signal(signal.SIGINT)

def in_an_extension():
    try:
        plainly()
    except KeyboardInterrupt:
        raise ImportError("could not import module") from None

def in_a_callback():
    type("Doomed", (), {{"__del__": lambda self: plainly()}})()
    time.sleep(20)

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            {how}()

sys.meta_path.insert(0, Finder())
{start}
"""


@pytest.mark.parametrize("as_module", [False, True])
@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("wdsbuild.errors", "plainly"),
        ("argparse", "plainly"),
        ("numpy", "plainly"),
        ("numpy", "in_an_extension"),
        ("numpy", "in_a_callback"),
    ],
)
def test_ctrl_c_during_imports(module, how, as_module):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    home, function = project["scripts"]["wdsbuild"].split(":")
    as_script = f"from {home} import {function}; sys.exit({function}())"
    start = "runpy.run_module('wdsbuild', run_name='__main__')" if as_module else as_script
    script = INTERRUPTING.format(module=module, how=how, start=start)
    result = subprocess.run([sys.executable, "-c", script, "verify", "nothere"], capture_output=True, text=True)
    assert result.returncode == 128 + signal.SIGINT
    assert result.stderr.strip().startswith("Interrupted.") and "Traceback" not in result.stderr


def test_every_public_name_is_there():
    assert all(getattr(wdsbuild, name) for name in wdsbuild.__all__)
