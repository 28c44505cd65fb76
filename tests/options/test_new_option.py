"""An option is one declaration. Its flag, its config key, its checks and what a store does with it all follow."""

import json

import pytest

import wdsbuild
from tests.corpora import build, rows, save, texts
from wdsbuild.cli import main
from wdsbuild.errors import UsageError
from wdsbuild.options import values
from wdsbuild.options.option import Option, Scope, Stage
from wdsbuild.options.table import OPTIONS, TOKENS, Recipe
from wdsbuild.pipeline import selectors


@pytest.fixture(autouse=True)
def dialect():
    option = Option(
        0, Stage.ENCODE, TOKENS, "a new option", values.whole, "N", scope=Scope.SOURCE, conflicts={"--chat": "why not"}
    )
    Recipe.dialect = option
    option.__set_name__(Recipe, "dialect")
    yield
    del Recipe.dialect, OPTIONS["dialect"]


@pytest.fixture
def corpus(tmp_path):
    return save(tmp_path / "a.jsonl", texts(50))


def test_it_is_a_flag_a_config_key_and_a_key_of_a_table(corpus, tmp_path, capsys):
    config = tmp_path / "c.toml"
    config.write_text(f'dialect = 2\n[[mix]]\ninput = "{corpus}"\nweight = 1\ndialect = 3\n')
    call = ["build", "--config", str(config), "--tokenizer", "bytes", "--seq-len", "8", "--workers", "1", "--json"]
    for flags, expected in (([], 2), (["--dialect", "4"], 4)):
        assert main([*call, "--out", str(tmp_path / f"out{expected}"), *flags]) == 0
        recipe = json.loads(capsys.readouterr().out)["recipe"]
        assert (recipe["dialect"], recipe["source_options"]) == (expected, [{"dialect": 3}])


def test_it_is_checked_and_is_part_of_a_builds_identity(corpus, tmp_path):
    with pytest.raises(UsageError, match="--dialect takes a whole number"):
        build(corpus, tmp_path / "out", dialect="x")
    with pytest.raises(UsageError, match="--chat and --dialect do not go together: why not"):
        build(corpus, tmp_path / "out", dialect=1, chat=True)
    build(corpus, tmp_path / "out", dialect=1)
    with pytest.raises(wdsbuild.Error, match="--dialect was 1, and is now 2"):
        build(corpus, tmp_path / "out", dialect=2)


def test_a_store_records_it_brings_it_and_reuses_no_section_of_another_value(corpus, tmp_path, capsys):
    store = tmp_path / "store"
    for value in (1, 2):
        manifest = wdsbuild.tokenize(corpus, store, tokenizer="bytes", workers=1, dialect=value, overwrite=True)
    assert manifest["options"]["dialect"] == 2 and "Reused" not in capsys.readouterr().err
    assert build(store, tmp_path / "out")["recipe"]["dialect"] == 2
    with pytest.raises(UsageError, match="--dialect is 3 here, but was 2 when the store"):
        build(store, tmp_path / "other", dialect=3)


class HoldOutShort:
    """A selector that sets a split: it holds out the documents of fewer tokens than the new option says."""

    def __init__(self, job):
        self.least = job.recipe.dialect

    def apply(self, runner, selection):
        def judge(span):
            assignments = span.assignments()
            assignments.table["split"] = selection.splits.index("validation") * (
                assignments.table["length"] < self.least
            )
            return assignments

        return selection.reassigned(runner, "short", [lambda span=span: judge(span) for span in selection.spans])


def test_a_new_selector_reads_it(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(selectors, "SELECTORS", [*selectors.SELECTORS, HoldOutShort])
    build(corpus, tmp_path / "out", tokenizer="none", dialect=100)
    assert rows(tmp_path / "out", "validation", "txt") == [text for text in texts(50) if len(text.encode()) < 100]
