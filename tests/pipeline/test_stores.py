"""Builds from token stores, against builds from the text."""

import tempfile
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsbuild
from tests.corpora import build, digests, save, save_parts, texts
from tests.pipeline.test_content import MODES, name_of
from wdsbuild.store import work_units

LIMITS = [None, None, 3, 14, {"train": 6}, {"validation": 2}, {"train": 5, "validation": 3}, {"": 12, "train": 7}]
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|endoftext|>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}[assistant]{% endif %}"


def tokenize(inputs, out, **options):
    wdsbuild.tokenize(inputs, out, **{"tokenizer": "bytes", "workers": 1, "quiet": True} | options)
    return out


def from_store(inputs, out, **options):
    return build(inputs, out, **{"tokenizer": None} | options)


def outcome(out, inputs, **options):
    """All that must not depend on where the tokens came from; or the start of the refusal."""
    try:
        manifest = build(inputs, out, **options)
    except wdsbuild.errors.InputError as error:
        return str(error).split()[:2]
    table = pyarrow.parquet.read_table(out / "documents").drop_columns("source")
    return digests(out), manifest["ledger"], manifest["splits"], manifest["tokenizer"], table.to_pylist()


@pytest.mark.parametrize("mode", MODES, ids=name_of)
@settings(max_examples=5)
@given(
    seed=st.integers(0, 1000),
    stored=st.lists(st.booleans(), min_size=3, max_size=3).filter(any),
    unit_bytes=st.sampled_from([4, 1 << 20]),
    width=st.integers(4, 24),
    dedup=st.booleans(),
    shuffle=st.booleans(),
    mix=st.booleans(),
    limit=st.sampled_from(LIMITS),
)
def test_stores_give_what_the_text_gives(
    monkeypatch, mode, seed, stored, unit_bytes, width, dedup, shuffle, mix, limit
):
    monkeypatch.setattr(work_units, "UNIT_BYTES", unit_bytes)
    documents = texts(24, seed, words=4)
    records = [{"text": text, "id": f"d{n}"} for n, text in enumerate([*documents, "", "", *documents[::3]])]
    split_seed = seed % 3
    options = {"seq_len": width, "validation_frac": 0.3, "seed": seed, "dedup": dedup, "shuffle": shuffle} | mode
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        text = [save_parts(folder / f"in{n}", records[n::3], 2) for n in range(3)]
        some_stored = [
            tokenize(own, folder / f"store{n}", id_key="id", split_seed=split_seed) if stored[n] else own
            for n, own in enumerate(text)
        ]

        def built(name, inputs, **more):
            if mix and mode["pack"] != "none":
                more["mix"] = [{"input": inputs[:2], "weight": 2}, {"input": inputs[2], "weight": 1}]
                inputs = None
            return outcome(folder / name, inputs, id_key="id", limit=limit, **options, **more)

        assert built("a", some_stored, tokenizer=None) == built("b", text, split_seed=split_seed)


@pytest.mark.parametrize("limit", LIMITS[2:], ids=str)
def test_limits_cut_a_store_where_they_cut_the_text(small_units, tmp_path, limit):
    corpus = save_parts(tmp_path / "in", [text for document in texts(40) for text in (document, "")], 8)
    options = {"limit": limit, "validation_frac": 0.3, "seq_len": 8}
    expected = outcome(tmp_path / "a", corpus, **options)
    assert expected[1]["documents"]["kept"] < 40
    assert outcome(tmp_path / "b", tokenize(corpus, tmp_path / "store"), **options) == expected


@pytest.mark.parametrize("kind", ["chat", "completion", "template", "marks"])
def test_a_store_brings_its_encoding(tmp_path, kind):
    template = tmp_path / "chat.jinja"
    template.write_text(TEMPLATE)
    options = {
        "chat": {"chat": True, "chat_template": template, "system_prompt": "Be brief.", "train_on": "last"},
        "completion": {"template": "Q: {q} ", "completion": "{text}"},
        "template": {"template": "Q: {q} {text}"},
        "marks": {"bos": "<|endoftext|>", "eos": "none", "allow_special": True},
    }[kind]
    turns = [
        [{"role": "user", "content": "why"}, {"role": "assistant", "content": text}] for text in texts(60, words=4)
    ]
    corpus = save(tmp_path / "in.jsonl", [{"messages": own, "q": "why", "text": own[1]["content"]} for own in turns])
    expected = build(corpus, tmp_path / "a", seq_len=96, **options)
    store = tokenize(corpus, tmp_path / "store", **options)
    assert outcome(tmp_path / "b", store, seq_len=96, **options) == outcome(
        tmp_path / "a", corpus, seq_len=96, **options
    )

    template.unlink()
    found = from_store(store, tmp_path / "c", seq_len=96)
    assert digests(tmp_path / "c") == digests(tmp_path / "a")
    found["recipe"]["chat_template"] = expected["recipe"]["chat_template"]
    assert found | {"xxh3": None} == expected | {"xxh3": None}


def test_a_moved_store_needs_no_tokenizer_but_its_own_and_is_never_written(corpus, tmp_path, out, capsys):
    expected = build(corpus, tmp_path / "text", tokenizer="gpt2")
    (tmp_path / "text/tokenizer").rename(tmp_path / "gpt2")
    store = tokenize(corpus, tmp_path / "store", tokenizer=tmp_path / "gpt2")
    (tmp_path / "gpt2").rename(tmp_path / "renamed")

    def files(folder):
        return {
            p.relative_to(folder): (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")
        }

    before = files(store)
    assert from_store(store, out, workers=2)["ledger"] == expected["ledger"]
    assert digests(out) == digests(tmp_path / "text")
    moved = store.rename(tmp_path / "moved")
    from_store(moved, out, tokenizer=tmp_path / "renamed", eos=None, quiet=False)
    assert "up to date" in capsys.readouterr().err
    from_store(moved, tmp_path / "cut", limit=10, shuffle=True, dedup=True, eos="<|endoftext|>")
    assert files(moved) == before


def test_a_store_brings_its_split_seed(corpus, tmp_path):
    store = tokenize(corpus, tmp_path / "store", split_seed=1)
    stored = build(store, tmp_path / "stored", seed=2)
    assert stored["recipe"]["split_seed"] == 1
    assert stored["splits"] == build(corpus, tmp_path / "text", split_seed=1)["splits"]
    assert stored["splits"] != build(corpus, tmp_path / "seeded", seed=1)["splits"]
