"""An option that is given twice never loses one of its values."""

import os

import pytest

import wdsbuild
from tests.corpora import build, manifest_of, save, texts
from wdsbuild.cli import main
from wdsbuild.options.table import OPTIONS, flag_of

BUILD = "build in.jsonl --out o --tokenizer bytes --seq-len 16 --workers 1"
SINGLE = [name for name, option in OPTIONS.items() if option.default is not False and not OPTIONS[name].repeats]


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(tmp_path / "in.jsonl", texts(60))


@pytest.mark.parametrize("name", SINGLE)
def test_every_single_value_flag_takes_one_value(name, capsys):
    first, second, *_ = OPTIONS[name].choices or ("1", "2")
    for command in ("build", "tokenize"):
        assert main([command, flag_of(name), first, "in.jsonl", f"{flag_of(name)}={second}"]) == 2
        assert f"{flag_of(name)} takes one value, but was given '{first}' and '{second}'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{BUILD} --out p", "Pass --out once"),
        (f"{BUILD} --config a --config b", "Pass --config once"),
        ("inspect o --start 0 --start 1", "Pass --start once"),
        ("trace o --id a --id b", "Pass --id once"),
        ("report o --out report.html --out b.html", "Pass --out once"),
        ("index o --url-prefix a --url-prefix b", "Pass --url-prefix once"),
        (f"{BUILD} --no-dedup --dedup", "--dedup and --no-dedup contradict"),
        (f"{BUILD} --limit 5 --limit 7", "both '5' and '7'"),
        (f"{BUILD} --limit train=5 --limit validation=2 --limit train=7", "both 'train=5' and 'train=7'"),
        (f"{BUILD} --subset a=train:5 --subset a=train:7", "both 'a=train:5' and 'a=train:7'"),
        (f"{BUILD} --chat --field prompt=a --field prompt=b", "both 'prompt=a' and 'prompt=b'"),
        (f"{BUILD} --chat --field prompt=a --field question=b", "one KEY for each NAME"),
        (f"{BUILD} --chat --template-var a=1 --template-var a=true", "both 'a=1' and 'a=true'"),
    ],
)
def test_two_values_are_refused(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err and os.listdir() == ["in.jsonl"]


def test_the_same_value_may_be_given_again():
    again = "--out o --seq-len 16 --dedup --dedup --limit train=20 --limit train=2e1 --limit validation=2"
    assert main(f"{BUILD} {again}".split()) == 0
    assert manifest_of("o")["recipe"]["limit"] == {"train": 20, "validation": 2}


def test_python_and_toml_are_as_strict(corpus, tmp_path):
    with pytest.raises(wdsbuild.Error, match="both 'train=5' and 'train=7'"):
        build(corpus, "o", limit=["train=5", "train=7"])
    (tmp_path / "c.toml").write_text("min-chars = 5\nmin_chars = 7\n")
    with pytest.raises(wdsbuild.Error, match="min_chars is set twice"):
        build(corpus, "o", config="c.toml")
