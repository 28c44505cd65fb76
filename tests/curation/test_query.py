"""--where and --repeat over attributes, from text and from stores."""

import random
from collections import Counter

import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, digests, rows, save, texts
from wdsbuild.curate import steps
from wdsbuild.errors import InputError, UsageError
from wdsbuild.read.batch import Step


def corpus(count, seed=0):
    rng = random.Random(seed)
    scores = [None, *(number / 10 for number in range(10))]
    documents = rng.choices(texts(count, seed, words=8), k=count)
    return [{"text": text, "meta": {"score": rng.choice(scores)}, "lang": rng.choice("ab")} for text in documents]


def tokenize(inputs, out, **options):
    wdsbuild.tokenize(inputs, out, **{"tokenizer": "bytes", "workers": 1, "quiet": True} | options)
    return out


def fates(out):
    table = pyarrow.parquet.read_table(out / "documents")
    return list(zip(table["fate"].to_pylist(), table["detail"].to_pylist()))


def trained(inputs, out, **options):
    """The text of each train sample, which is one document."""
    build(inputs, out, pack="pad", validation_frac=0, **options)
    return [bytes(id for id in row if id < 256).decode() for row in rows(out)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("query")
    text = save(folder / "a.jsonl", corpus(300))
    return text, tokenize(text, folder / "store", keep="meta.score,lang")


@pytest.mark.parametrize(
    "options",
    [
        {"where": ["tokens > 30", "meta.score >= 0.3", 'LANG == "a"'], "dedup": True, "validation_tokens": 300},
        {"where": "meta.score > 0.5 and bytes > 20", "limit": 200},
        {"where": "not meta.score < 0.5", "limit": 70, "pack": "pad", "too_long": "drop"},
        {"where": "meta.score > 0.1", "repeat": "2.5 if lang == 'a' else meta.score", "dedup": True},
    ],
)
def test_a_store_gives_the_shards_and_fates_of_the_text(made, tmp_path, options):
    for name, inputs in zip(("text", "store"), made):
        manifest = build(inputs, tmp_path / name, **options)
        assert_balanced(manifest)
        assert manifest["ledger"]["documents"]["skipped"]["filtered"] > 10
    assert digests(tmp_path / "text") == digests(tmp_path / "store")
    assert fates(tmp_path / "text") == fates(tmp_path / "store")
    assert manifest["recipe"]["where"] == options["where"]


@pytest.mark.parametrize("limit", [None, 200, {"train": 150, "validation": 5}])
def test_stores_beside_text(made, tmp_path, limit):
    text, store = made
    where = ["meta.score > 0.2", "tokens > 20"]
    before, after = (save(tmp_path / f"{seed}.jsonl", corpus(60, seed)) for seed in (1, 2))
    filtered = tokenize(after, tmp_path / "filtered", where=where[0])
    build([before, text, after], tmp_path / "text", where=where, limit=limit)
    build([before, store, filtered], tmp_path / "both", where=where, limit=limit)
    assert digests(tmp_path / "text") == digests(tmp_path / "both")


@pytest.mark.parametrize("where", ['year == "2020"', "year == 2020", 'year.endswith("0") and _["year"] > 2010'])
def test_cells_that_spell_numbers_are_texts_too(tmp_path, where):
    text = tmp_path / "a.csv"
    text.write_text("text,year\nold,2010\nnew,2020\nunknown,\n")
    store = tokenize(text, tmp_path / "store", keep="year")
    assert trained(text, tmp_path / "a", where=where) == trained(store, tmp_path / "b", where=where) == ["new"]


def test_one_source_of_a_mix(made, tmp_path):
    other = save(tmp_path / "other.jsonl", texts(300, 5))
    for name, inputs in zip(("text", "store"), made):
        own = {"input": str(inputs), "weight": 1, "where": "meta.score > 0.5", "repeat": "1 + meta.score"}
        build(None, tmp_path / name, mix=[own, {"input": str(other), "weight": 1}])
    assert digests(tmp_path / "text") == digests(tmp_path / "store")


def test_another_filter_is_another_build(made, tmp_path):
    filtered = tokenize(made[0], tmp_path / "filtered", where="meta.score > 0.5")
    build([filtered, made[1]], tmp_path / "out")
    with pytest.raises(wdsbuild.Error, match="differs from this one"):
        build([filtered, made[1]], tmp_path / "out", where="meta.score > 0.5")


@pytest.mark.parametrize("option", ["where", "repeat", "group_by", "keep"])
def test_a_name_that_the_store_lacks(made, tmp_path, option):
    with pytest.raises(UsageError, match=r"it has: bytes, lang, meta.score, tokens\).*--keep url"):
        build(made[1], tmp_path / "out", **{option: "url"})
    assert not (tmp_path / "out").exists()


def test_what_cannot_be_evaluated_is_a_bad_record(made, tmp_path):
    where = "lang == 'a' or lang > 1"
    first = next(number for number, record in enumerate(corpus(300)) if record["lang"] == "b")
    with pytest.raises(InputError, match=f"a.jsonl, record {first}: --where .* cannot be evaluated"):
        build(made[1], tmp_path / "out", where=where)
    for name, inputs in zip(("text", "store"), made):
        assert build(inputs, tmp_path / name, where=where, on_error="skip")["ledger"]["documents"]["skipped"][
            "bad_record"
        ]
    assert digests(tmp_path / "text") == digests(tmp_path / "store")


def test_tokens_and_bytes(tmp_path):
    records = [{"text": "ab"}, {"text": "éé"}, {"text": "abc"}]
    assert trained(records, tmp_path / "bytes", where="bytes > 3") == ["éé"]
    assert trained(iter(records), tmp_path / "tokens", where="tokens == 4") == ["abc"]
    for refused in (wdsbuild.Reader, wdsbuild.stream, lambda *a, **k: tokenize(*a, tmp_path / "store", **k)):
        with pytest.raises(UsageError, match="only a build filters by the size"):
            refused(records, where="tokens > 3")
    with pytest.raises(UsageError, match="the text is gone"):
        build(records, tmp_path / "out", where="tokens > len(text)")


def test_a_records_own_tokens_win(tmp_path):
    records = [
        {"text": "none"},
        {"text": "a", "tokens": 9},
        {"text": "long enough", "tokens": 1},
        {"text": "bb", "tokens": 9},
    ]
    assert list(wdsbuild.Reader(records, where="tokens > 3")) == ["a", "bb"]
    assert trained(records, tmp_path / "own", where="tokens > 3") == ["a", "bb"]
    assert trained(records, tmp_path / "both", where="tokens > 3 and bytes > 1") == ["bb"]


@pytest.mark.parametrize("name", ["tokens", "bytes"])
def test_a_build_says_which_meaning_it_gives_a_name_that_has_two(tmp_path, capsys, name):
    text = save(tmp_path / "a.jsonl", [{"text": "a", name: 9}, {"text": "long enough", name: 1}])
    store = tokenize(text, tmp_path / "store")
    kept = tokenize(text, tmp_path / "kept", keep=name)
    plain = tokenize(save(tmp_path / "b.jsonl", [{"text": "a"}, {"text": "long enough"}]), tmp_path / "plain")
    where = {"where": f"{name} > 3"}
    cases = [
        (text, where, ["a"], f'--where takes "{name}" for the records\' own field'),
        (store, where, ["long enough"], f'--where takes "{name}" for the size'),
        (text, {"repeat": f"1 if {name} > 3 else 0"}, ["long enough"], f'--repeat takes "{name}" for the size'),
        (text, {"where": f'_["{name}"] > 3'}, ["a"], None),
        (text, where | {"keep": name}, ["a"], None),
        (kept, where, ["a"], None),
        (plain, where, ["long enough"], None),
        (store, {}, ["a", "long enough"], None),
    ]
    for number, (inputs, options, documents, message) in enumerate(cases):
        assert trained(inputs, tmp_path / f"out{number}", **options) == documents
        said = [line for line in capsys.readouterr().err.splitlines() if f'takes "{name}"' in line]
        assert [message in line for line in said] == ([True] if message else []), options


def test_a_field_that_comes_after_the_first_records_is_not_passed_over(tmp_path):
    files = [save(tmp_path / f"{number:02}.jsonl", ["plain"]) for number in range(40)]
    save(files[1], [{"text": "a", "tokens": 9}])
    with pytest.raises(InputError, match=r'01.jsonl has the field "tokens".*write _\["tokens"\]'):
        build(files, tmp_path / "out", where="tokens > 3")
    assert trained(files, tmp_path / "own", where='_["tokens"] > 3') == ["a"]


def test_each_filter_runs_as_soon_as_its_names_are_known():
    seen = {"first": [], "second": []}

    def first(record):
        seen["first"].append(record["text"])
        return {"text": record["text"], "size": len(record["text"]), "n": 0}

    def second(record):
        seen["second"].append(record["text"])
        return {"text": record["text"], "upper": record["text"].isupper()}

    records = [{"text": "no n"}, *({"text": text, "n": n} for text, n in [("AA", 0), ("B", 1), ("CC", 1), ("dd", 1)])]
    where = ["upper", "size > n", "n > 0"]
    assert list(wdsbuild.Reader(records, where=where, transform=[first, second])) == ["CC"]
    assert seen == {"first": ["B", "CC", "dd"], "second": ["CC", "dd"]}
    with pytest.raises(InputError, match=r'has the field "sise".*size'):
        list(wdsbuild.Reader(records, where="sise > 1", transform=first))


@pytest.mark.parametrize("on_records", [True, False])
def test_a_filter_sees_the_attributes_of_steps(monkeypatch, on_records):
    class Initial(Step):
        fingerprint = "initial"
        fields = ("text",) if on_records else ()

        @property
        def attributes(self):
            return {"initial": "text"}

        def __call__(self, batch):
            texts = [record["text"] for record in batch.records] if on_records else batch.contents
            return batch.with_attribute("initial", [text[0] for text in texts])

    monkeypatch.setattr(steps, "STEPS", [lambda options: [Initial()], *steps.STEPS])
    records = [{"text": "ab", "n": 1}, {"text": "ac", "n": 0}, {"text": "bc", "n": 1}]
    assert list(wdsbuild.Reader(records, where="initial == 'a' and n")) == ["ab"]


def test_a_rewritten_field_never_differs_in_silence(tmp_path, capsys):
    def negated(record):
        return record | {"n": -record["n"]}

    negated.cache_key = 1
    text = save(tmp_path / "a.jsonl", [{"text": "up", "n": 1}, {"text": "down", "n": -1}])
    assert trained(text, tmp_path / "text", where="n > 0", transform=negated) == ["up"]
    store = tokenize(text, tmp_path / "store", keep="n", transform=negated)
    capsys.readouterr()
    with pytest.raises(UsageError, match="has only the new value"):
        trained(store, tmp_path / "same", where="n > 0", transform=negated)
    assert trained(store, tmp_path / "new", where="n > 0") == ["down"]
    assert 'changed the field "n"' in capsys.readouterr().err


def test_repeat_gives_the_whole_part_and_a_chance_of_one_more(tmp_path):
    counts = [0, 0.25, 1, 2.5]
    records = [{"text": f"{number % 4} {number}", "times": counts[number % 4]} for number in range(1200)]
    uses = Counter(trained(records, tmp_path / "out", repeat="times", seq_len=8))
    for kind, count in enumerate(counts):
        own = [uses[record["text"]] for record in records[kind::4]]
        assert set(own) <= {int(count), -int(-count // 1)}
        assert sum(own) / len(own) == pytest.approx(count, abs=0.1)
    assert fates(tmp_path / "out")[0] == ("not_sampled", None)
    assert Counter(trained(records, tmp_path / "seed", repeat="times", seq_len=8, seed=1)) != uses


@pytest.mark.parametrize(("count", "message"), [(-1, "gives -1"), (1001, "to 1,000"), (None, "null"), ("x", "number")])
def test_a_wrong_count_names_its_record(tmp_path, count, message):
    good = "1" if isinstance(count, str) else 1
    text = save(tmp_path / "a.jsonl", [{"text": "a", "n": good}, {"text": "b", "n": count}])
    with pytest.raises(InputError, match=f"a.jsonl, record 1: --repeat n .*{message}"):
        trained(text, tmp_path / "out", repeat="n")


@pytest.mark.parametrize(
    ("repeat", "message"), [("-1", "gives -1"), ("10 ** 9", "to 1,000"), ("none", "null"), ("1 / 0", "evaluated")]
)
def test_a_wrong_constant_count_is_refused_before_any_work(made, tmp_path, repeat, message):
    for inputs in made:
        with pytest.raises(UsageError, match=f"^--repeat .*{message}"):
            build(inputs, tmp_path / "out", repeat=repeat)
        assert not (tmp_path / "out").exists()


def test_repeat_leaves_a_given_split_alone(made, tmp_path):
    test = save(tmp_path / "test.jsonl", texts(20, 7))
    for name, repeat in (("once", None), ("more", "2 if lang == 'a' else 1")):
        build(None, tmp_path / name, split={"train": made[1], "test": test}, repeat=repeat)
    assert rows(tmp_path / "once", "test") == rows(tmp_path / "more", "test")
    assert len(rows(tmp_path / "more")) > 1.3 * len(rows(tmp_path / "once"))
