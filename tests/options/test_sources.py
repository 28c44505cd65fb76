"""The tables of --mix and --split, and what a call changes of a config's."""

import re

import pytest

from tests.options.jobs import resolve
from wdsbuild.errors import UsageError

CONFIG = """
max-epochs = 2
[[mix]]
name = "web"
input = "a"
weight = 3
[[mix]]
name = "code"
input = "b"
weight = 1
text-key = "content"
max-epochs = 4
[[mix]]
input = "c"
weight = 2
"""
TABLE = {"input": "a", "weight": 1}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "mix.toml").write_text(CONFIG)
    return tmp_path / "mix.toml"


def sources(settings):
    return [(one.given, one.weight, one.reading.text_key, one.recipe.max_epochs) for one in settings.sources]


@pytest.mark.parametrize("mix", ["code=5", ["code=5"], {"code": 5}])
def test_a_name_reweights_its_source_and_keeps_the_rest(config, mix):
    settings = resolve(None, "out", {"config": config, "mix": mix})
    assert sources(settings) == [("a", 3, "text", 2), ("b", 5, "content", 4), ("c", 2, "text", 2)]


@pytest.mark.parametrize("mix", [["d=2"], ["a=1", "b=1", "c=1"]])
def test_a_mix_that_would_lose_a_source_or_its_options_is_refused(config, mix):
    with pytest.raises(UsageError, match=r"lose its entry for a.*NAME=WEIGHT with one of: web, code"):
        resolve(None, "out", {"config": config, "mix": mix})
    config.write_text("min-chars = 3")
    assert len(resolve(None, "out", {"config": config, "mix": mix}).sources) == len(mix)


def test_a_mix_that_loses_nothing_replaces_the_configs(config):
    config.write_text('mix = ["a=1", {input = "b", weight = 1}]')
    settings = resolve(None, "out", {"config": config, "mix": ["b=3", "a=2", "d=1"]})
    assert [(one.given, one.weight) for one in settings.sources] == [("b", 3), ("a", 2), ("d", 1)]


def test_a_repeatable_option_keeps_the_configs_entries(config):
    config.write_text('exclude = ["first", "second"]\nlimit = {train = 9, validation = 8}\nsubset = "a=train:5"')
    called = {"exclude": ["third", "first"], "limit": ["train=7"], "subset": ["b=train:6"]}
    settings = resolve("in", "out", {"config": config, **called})
    assert settings.recipe.exclude == ("first", "second", "third")
    assert settings.recipe.limit == {"train": 7, "validation": 8}
    assert settings.recipe.subset == {"a": ("train", 5), "b": ("train", 6)}


def test_an_ambiguous_mix_is_refused(config):
    with pytest.raises(UsageError, match="reweights the config's web, but the config names no source d"):
        resolve(None, "out", {"config": config, "mix": ["web=1", "d=2"]})
    with pytest.raises(UsageError, match="gives web two weights"):
        resolve(None, "out", {"config": config, "mix": ["web=1", "web=2"]})
    config.write_text(CONFIG.replace('"code"', '"web"'))
    with pytest.raises(UsageError, match="tables are named web"):
        resolve(None, "out", {"config": config, "mix": "web=1"})


def test_a_split_has_a_table_or_just_its_input(config):
    config.write_text('min-chars = 3\n[split]\ntrain = ["a", "b"]\n[split.test]\ninput = "c"\ntext-key = "q"\n')
    found = resolve(None, "out", {"config": config}).sources
    assert [(one.split, one.given, one.reading.text_key, one.reading.min_chars) for one in found] == [
        ("train", ["a", "b"], "text", 3),
        ("test", "c", "q", 3),
    ]
    found = resolve(None, "out", {"config": config, "split": ["x=d", "test=e", "test=f"]}).sources
    assert [(one.split, one.given, one.reading.text_key) for one in found] == [
        ("train", ["a", "b"], "text"),
        ("test", ["e", "f"], "q"),
        ("x", "d", "text"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mix": [TABLE, {"input": "b"}]}, "In [[mix]] table 2 (b): There is no `weight`"),
        ({"mix": [{"name": "web", "weight": 1}]}, "In [[mix]] table 1 (web): There is no `input`"),
        ({"mix": [TABLE | {"weight": 0}]}, "In [[mix]] table 1 (a): `weight` takes a weight above 0, not 0"),
        ({"mix": [TABLE | {"max-epochs": 0}]}, "In [[mix]] table 1 (a): --max-epochs takes"),
        ({"mix": [{"input": "a", "wieght": 1}]}, "(a): There is no option 'wieght' here. Did you mean weight?"),
        ({"split": {"test": {"text-key": "q"}}}, "In [split.test]: There is no `input`"),
        ({"split": {"test": {"input": "a", "max-epochs": 2}}}, "In [split.test]: There is no option 'max_epochs'"),
        ({"mix": ["x/a-b.jsonl=1", "A_b/=1"], "validation_by_source": True}, "sources 1 and 2 of the mix would share"),
        ({"mix": "*.txt=1", "validation_by_source": True}, "cannot name a split after source 1"),
        ({"mix": "a=1", "validation_by_source": True, "validation_frac": 0}, "nothing to hold out"),
        ({"mix": "a=1", "validation_by_source": True, "split": "test=b"}, "given splits are not routed"),
    ],
)
def test_errors_name_the_table_or_source(options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        resolve(None, "out", options)


def test_the_names_of_validation_splits():
    mix = [TABLE | {"name": "Common Crawl v1.2"}, "data/web.jsonl.zst=1", "https://me:secret@host/books/?key=secret=1"]
    assert resolve(None, "out", {"mix": mix, "validation_by_source": True}).splits == (
        "train",
        "validation_Common_Crawl_v1.2",
        "validation_web",
        "validation_books",
    )
