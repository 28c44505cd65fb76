"""--keep: fields become typed attributes of a store, whatever their format and however they are spread over files."""

import datetime
import itertools
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wdsbuild
from tests.corpora import save
from wdsbuild.read.attributes import MAX_ATTRIBUTE_CHARACTERS, attribute_name, column_name
from wdsbuild.store import columns, section
from wdsbuild.store.manifest import OpenStore

QUIET = {"workers": 1, "quiet": True, "overwrite": True}
BUILD = {"seq_len": 4, "validation_frac": 0, **QUIET}


def opened(folder):
    return OpenStore.at(str(folder), "store").tokens


def stored(inputs, folder, tokenizer="bytes", **options):
    wdsbuild.tokenize(inputs, folder, tokenizer=tokenizer, **options, **QUIET)
    return opened(folder)


def typed(store, name):
    attribute = store.attribute(name)
    return attribute.type, attribute.tolist()


def records_of(values, name="x"):
    return [{"text": f"text {number}", name: value} for number, value in enumerate(values)]


def save_cells(path, cells):
    path.write_text("text,x\n" + "".join(f"some text,{cell}\n" for cell in cells))
    return path


def shown(folder, column):
    return pq.read_table(folder / "documents")[column].to_pylist()


def test_types_survive(tmp_path):
    records = [
        {"text": "Grüße", "meta": {"score": 1}, "year": 2**62, "ok": True, "lang": "de", "none": None},
        {"text": "two", "meta": {"score": 0.5}, "Year": -3, "ok": None, "lang": "007"},
        {"text": "three", "meta": None, "ok": False},
    ]
    store = stored(save(tmp_path / "a.jsonl", records), tmp_path / "store", keep="meta.score,year,ok,lang,none")
    expected = {
        "meta.score": ("number", [1, 0.5, None]),
        "year": ("integer", [2**62, -3, None]),
        "ok": ("boolean", [True, None, False]),
        "lang": ("text", ["de", "007", None]),
        "none": ("null", [None] * 3),
    }
    assert {name: typed(store, name) for name in expected} == expected
    assert (store.attribute("bytes").tolist(), store.attribute("tokens").tolist()) == ([7, 3, 5], [8, 4, 6])
    manifest = json.loads((tmp_path / "store/manifest.json").read_text())
    assert manifest["attributes"] == {name: kind for name, (kind, _) in expected.items()}
    wdsbuild.build(tmp_path / "store", tmp_path / "out", **BUILD)
    assert all(shown(tmp_path / "out", name) == values for name, (_, values) in expected.items())
    with pytest.raises(wdsbuild.Error, match=r"no attribute url .*found: meta.score, year"):
        store.attribute("url")


def test_parquet_and_its_partitions(tmp_path):
    table = {
        "text": ["a", "b"],
        "score": pa.array([0.7, float("nan")], pa.float32()),
        "day": [datetime.date(2024, 3, 5), None],
        "price": [Decimal("1.25"), Decimal("2.00")],
    }
    (tmp_path / "in/year=2020").mkdir(parents=True)
    pq.write_table(pa.table(table), tmp_path / "in/year=2020/a.parquet")
    store = stored(tmp_path / "in", tmp_path / "store", keep="score,day,price,year")
    assert [typed(store, name) for name in store.attributes] == [
        ("number", [0.7, None]),
        ("text", ["2024-03-05", None]),
        ("number", [1.25, 2]),
        ("integer", [2020, 2020]),
    ]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["7", "", "-12"], "integer", [7, None, -12]),
        (["7", "NA", "1e-05"], "number", [7, None, 1e-5]),
        (["True", "", "FALSE"], "boolean", [True, None, False]),
        (["12", "1.50", "007"], "text", ["12", "1.50", "007"]),
        (["1", "2", "9" * 19], "text", ["1", "2", "9" * 19]),
        (["nan", "nan", "nan"], "text", ["nan"] * 3),
        (["nan", "", "en"], "text", ["nan", None, "en"]),
    ],
)
def test_cells_have_one_type_however_they_are_spread(tmp_path, cells, kind, values):
    assert typed(stored(save_cells(tmp_path / "a.csv", cells), tmp_path / "s", keep="x"), "x") == (kind, values)
    stored(save_cells(tmp_path / "b.csv", cells[:2]), tmp_path / "b", keep="x")
    stored(save_cells(tmp_path / "c.csv", cells[2:]), tmp_path / "c", keep="x")
    wdsbuild.build([tmp_path / "b", tmp_path / "c"], tmp_path / "out", **BUILD)
    assert shown(tmp_path / "out", "x") == values


def test_cells_take_the_type_of_json_beside_them(tmp_path):
    for value, expected in ((0.5, ("number", [12, 0.5])), ("abc", ("text", ["12", "abc"]))):
        inputs = [save_cells(tmp_path / "a.csv", ["12"]), save(tmp_path / "b.jsonl", records_of([value]))]
        assert typed(stored(inputs, tmp_path / "store", keep="x"), "x") == expected


def test_mixed_types_name_the_records(small_units, tmp_path):
    one_file = save(tmp_path / "a.jsonl", records_of([1] * 3000 + ["high"] + [2] * 3000))
    with pytest.raises(wdsbuild.Error, match=r"x has .* integer in \S*a.jsonl, record 0, and text in \S*, record 3000"):
        stored(one_file, tmp_path / "store", keep="x")

    files = [save(tmp_path / "b.jsonl", records_of([None, 0.5])), save(tmp_path / "c.jsonl", records_of([True]))]
    stores = [tmp_path / "b", tmp_path / "c"]
    for file, store in zip(files, stores):
        stored(file, store, keep="x")
    for inputs in itertools.product(*zip(files, stores)):
        with pytest.raises(
            wdsbuild.Error, match=r"boolean in \S*c.jsonl, record 0, and number in \S*b.jsonl, record 1"
        ):
            wdsbuild.build(list(inputs), tmp_path / "out", keep="x", tokenizer="bytes", **BUILD)


@pytest.mark.parametrize(
    ("value", "fault"),
    [(["a"], "a list"), ({}, "an object"), (2**63, "an integer"), ("x" * (MAX_ATTRIBUTE_CHARACTERS + 1), "a text of")],
    ids=["list", "object", "huge", "long"],
)
def test_what_cannot_be_kept(tmp_path, value, fault):
    with pytest.raises(wdsbuild.Error, match=rf"a.jsonl, line 2: --keep x cannot keep {fault}"):
        stored(save(tmp_path / "a.jsonl", records_of([None, value])), tmp_path / "store", keep="x")


@pytest.mark.filterwarnings("ignore:The first records")
def test_a_field_that_no_record_has(tmp_path):
    with pytest.raises(wdsbuild.Error, match=r'"scor", which .*--keep.* \(found: score, text\)'):
        stored(save(tmp_path / "a.jsonl", records_of([1], "score")), tmp_path / "store", keep="scor")


def test_a_field_is_kept_as_the_transforms_leave_it(tmp_path):
    def score(record):
        return {"text": record["text"], "x": record["x"] * 2, "score": np.float32(0.7)}

    store = stored(save(tmp_path / "a.jsonl", records_of([1, 2])), tmp_path / "s", keep="x,score", transform=score)
    assert (typed(store, "x"), typed(store, "score")) == (("integer", [2, 4]), ("number", [0.7, 0.7]))


def test_any_name_may_be_kept(tmp_path):
    record = {"text": "hello", "source": "web", "ID": 3, "length": 9, "hash": "ab", "tokens": 77, "field_source": 1}
    store = stored(save(tmp_path / "a.jsonl", [record]), tmp_path / "store", keep=list(record))
    wdsbuild.build(tmp_path / "store", tmp_path / "out", **BUILD)
    for name, value in record.items():
        assert store.attribute(name).tolist() == shown(tmp_path / "out", column_name(name)) == [value]
        assert attribute_name(column_name(name)) == name
    assert store.measure("tokens").tolist() == shown(tmp_path / "out", "tokens") == [6]


def test_keeping_a_measure_that_no_record_has_changes_nothing(tmp_path):
    store = stored(save(tmp_path / "a.jsonl", records_of([1])), tmp_path / "store", keep="tokens,bytes,x")
    assert store.attributes == {"x": "integer"}
    assert (store.attribute("tokens").tolist(), store.attribute("bytes").tolist()) == ([7], [6])


def test_dropped_records_keep_their_numbers_and_no_text(tmp_path):
    records = [{"text": "some text", "x": x, "who": f"person-{x}"} for x in (2, 0.25, "odd", 3)]
    options = {"keep": "x,who", "where": "x is number and x > 1"}
    stored(save(tmp_path / "a.jsonl", records), tmp_path / "store", **options)
    wdsbuild.build(tmp_path / "store", tmp_path / "out", **BUILD)
    assert shown(tmp_path / "out", "x") == [2, 0.25, None, 3]
    assert shown(tmp_path / "out", "who") == ["person-2", None, None, "person-3"]
    data = b"".join(path.read_bytes() for path in (tmp_path / "store/sections").iterdir())
    assert b"person-2" in data and b"person-0.25" not in data and b"odd" not in data


@pytest.mark.parametrize("limit", [150, {"train": 20, "validation": 90}])
def test_a_limit_gives_the_same_from_a_store(small_units, tmp_path, limit):
    corpus = save(tmp_path / "a.jsonl", records_of(range(900)))
    options = {"keep": "x", "where": "x % 3", "tokenizer": "bytes"}
    stored(corpus, tmp_path / "store", **options)
    build = BUILD | {"validation_frac": 0.3, "limit": limit}
    wdsbuild.build(corpus, tmp_path / "a", **options, **build)
    wdsbuild.build(tmp_path / "store", tmp_path / "b", **build)
    expected = [None if fate == "over_limit" else x for x, fate in enumerate(shown(tmp_path / "a", "fate"))]
    assert shown(tmp_path / "a", "x") == shown(tmp_path / "b", "x") == expected


def test_one_source_of_a_mix(tmp_path):
    a, b = (save(tmp_path / f"{name}.jsonl", records_of([name] * 2)) for name in "ab")
    config = tmp_path / "mix.toml"
    config.write_text(f'[[mix]]\ninput = "{a}"\nweight = 1\nkeep = "x"\n[[mix]]\ninput = "{b}"\nweight = 1\n')
    wdsbuild.build(out=tmp_path / "out", config=config, tokenizer="bytes", **BUILD)
    assert shown(tmp_path / "out", "x") == ["a", "a", None, None]


def test_each_example_of_a_conversation_has_its_fields(tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}")
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    corpus = save(tmp_path / "a.jsonl", [{"messages": turns * x, "x": x} for x in (2, 3, 1)])
    options = {"chat": True, "chat_template": template, "split_turns": True, "keep": "x", "where": "x < 3"}
    stored(corpus, tmp_path / "store", **options)
    wdsbuild.build(tmp_path / "store", tmp_path / "out", **BUILD | {"seq_len": 128})
    assert shown(tmp_path / "out", "x") == [2, 2, 3, 1]


def test_a_store_of_version_1_has_tokens_and_bytes():
    store = opened(Path(__file__).parents[1] / "data/store-1")
    tokens = store.attribute("tokens").tolist()
    assert sum(tokens) == 545 and store.attribute("bytes").tolist() == [count - 1 for count in tokens]
    assert store.measure("bytes").tolist() == [None] * 40


def test_bytes_from_ids_are_exact_or_refused(monkeypatch, tmp_path):
    texts = [" Grüße 🙂\n\n", "a <|endoftext|> b\0"]
    corpus = save(tmp_path / "a.jsonl", texts)
    without_bytes = {name: dtype for name, dtype in columns.DOCUMENT_COLUMNS.items() if name != "bytes"}
    monkeypatch.setattr(section, "document_dtypes", lambda _: without_bytes)
    store = stored(corpus, tmp_path / "store", "gpt2", bos="<|endoftext|>")
    assert store.attribute("bytes").tolist() == [len(text.encode()) for text in texts]
    with pytest.raises(wdsbuild.Error, match="ids do not tell them"):
        stored(corpus, tmp_path / "other", template="{text}!").attribute("bytes")
