"""Filters, repeats, groups and budgets, from text and from stores, against the reference builder."""

import random
import tempfile
from collections import Counter
from itertools import chain, pairwise
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import wdsbuild
from tests import reference
from tests.corpora import assert_balanced, build, digests, rows, save, save_parts, texts

FILTERS = {
    None: lambda record: True,
    "score > 0.3": lambda record: record["score"] > 0.3,
    "lang == 'de' or tokens > 30": lambda record: record["lang"] == "de" or len(record["ids"]) > 30,
}
REPEATS = {
    None: lambda record: 1,
    "2": lambda record: 2,
    "3 if score > 0.7 else 0.5": lambda record: 3 if record["score"] > 0.7 else 0.5,
    "score * 5": lambda record: record["score"] * 5,
}


def records_of(count, seed=0, words=6, repos=12):
    rng = random.Random(seed)
    return [
        {
            "text": text,
            "n": f"{seed}:{number}",
            "score": rng.randrange(100) / 100,
            "lang": rng.choice(["de", "en"]),
            "repo": rng.choice([None, *(f"repo {repo}" for repo in range(repos))]),
        }
        for number, text in enumerate(texts(count, seed, words))
    ]


def store_of(corpus, out):
    wdsbuild.tokenize(corpus, out, tokenizer="bytes", keep="score,lang,repo", id_key="n", workers=1, quiet=True)
    return out


def table_of(out):
    return pyarrow.parquet.read_table(out / "documents").to_pylist()


def used_in(out, split="train"):
    return {row["id"]: row for row in table_of(out) if row["split"] == split and row["used"]}


def expected_samples(records, where, repeat, group_by, pack, width, budget, seed):
    """The train samples, as lists of ids without padding."""
    records = [record | {"ids": reference.as_bytes(record["text"])} for record in records]
    routed = [(record, reference.routing_value(record, group_by)) for record in records if FILTERS[where](record)]
    train = [(record, routing) for record, routing in routed if routing >= 0.25 * 2**64]
    documents = [record["ids"][: width if pack == "pad" else None] for record, _ in train]
    counts = [reference.repeat_count(REPEATS[repeat](record), routing, seed) for record, routing in train]

    def packed(laps):
        several = laps if pack == "best-fit" else [chain(*laps)]
        contexts = chain(*(reference.pack([documents[number] for number in lap], pack, width) for lap in several))
        return [list(chain(*pieces)) for pieces in contexts]

    whole = packed(reference.laps(counts))
    if budget is None or (sum(map(len, whole)) <= budget if pack == "none" else len(whole) <= budget // width):
        return whole
    amount = {"none": budget, "pad": budget // width, "concat": budget // width * width}[pack]
    weights = [1 if pack == "pad" else len(ids) for ids in documents]
    samples = packed(
        reference.laps(*reference.sample(counts, [routing for _, routing in train], weights, amount, seed))
    )
    if pack != "none":
        return samples[: budget // width]
    while sum(map(len, samples)) > budget:
        samples.pop()
    return samples


@pytest.mark.parametrize("pack", ["concat", "pad", "none", "best-fit", "no-wrap"])
@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 99),
    where=st.sampled_from(list(FILTERS)),
    repeat=st.sampled_from(list(REPEATS)),
    group_by=st.sampled_from([None, "repo"]),
    budget=st.sampled_from([None, 700, 1500]),
    width=st.integers(9, 50),
)
def test_a_query_gives_the_reference_samples(small_units, pack, seed, where, repeat, group_by, budget, width):
    budget = None if pack in ("best-fit", "no-wrap") else budget  # Their amount is searched for: see the next test.
    records = records_of(90, seed)
    expected = expected_samples(records, where, repeat, group_by, pack, width, budget, seed)
    options = {"where": where, "repeat": repeat, "group_by": group_by, "max_tokens": budget, "pack": pack}
    options |= {"seq_len": width, "seed": seed, "validation_frac": 0.25, "boundaries": True}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        text, stored = folder / "text", folder / "stored"
        manifest = build(save_parts(folder / "corpus", records, 4), text, **options)
        store = store_of(save_parts(folder / "other", records, 7), folder / "store")
        build(store, stored, memory="10kB", **options)
        assert digests(stored) == digests(text)
        for out in (text, stored):
            samples = zip(rows(out), rows(out, member="segment_ids.npy"))
            assert [[id for id, segment in zip(*sample) if segment] for sample in samples] == expected
    assert_balanced(manifest)


@pytest.mark.parametrize("pack", ["concat", "best-fit", "no-wrap", "pad"])
@pytest.mark.parametrize("repeat", [None, "3 if score > 0.7 else 0.5"])
def test_budgets_are_exact_take_whole_documents_and_nest(tmp_path, pack, repeat):
    store = store_of(save_parts(tmp_path / "corpus", records_of(600, words=10), 3), tmp_path / "store")
    before = set()
    for samples in (1, 20, 90, 200):
        out = tmp_path / str(samples)
        manifest = build(store, out, pack=pack, repeat=repeat, max_tokens=samples * 64 + 9)
        assert_balanced(manifest)
        assert manifest["splits"]["train"]["samples"] == samples
        used = used_in(out)
        assert len(used) == manifest["splits"]["train"]["documents"]
        if pack in ("concat", "best-fit"):
            assert sum(row["used"] < row["tokens"] for row in used.values()) <= 1
        assert before <= used.keys()
        before = set(used)


def test_the_seed_chooses_the_documents_and_an_anneal_gets_all_the_others(tmp_path):
    store = store_of(save(tmp_path / "a.jsonl", records_of(400)), tmp_path / "store")
    for name, options in {"main": {}, "other": {"seed": 1}}.items():
        build(store, tmp_path / name, max_tokens=3000, **options)
    build(store, tmp_path / "anneal", exclude=tmp_path / "main", remainder="pad")
    main, other, anneal = (used_in(tmp_path / name).keys() for name in ("main", "other", "anneal"))
    assert len(main & other) < len(main) / 2
    assert len(main) + len(anneal) == len(main | anneal) == 400 - len(used_in(tmp_path / "anneal", "validation"))


@pytest.mark.parametrize("pack", ["concat", "best-fit", "none"])
@pytest.mark.parametrize("repeat", ["20 if n in ['0:102', '0:103'] else 1", "4", "7 if score > 0.9 else 1.5"])
def test_copies_lie_apart_and_are_accounted_for(small_units, tmp_path, out, pack, repeat):
    corpus = save_parts(tmp_path / "corpus", records_of(200, words=3), 3)
    manifest = build(
        corpus, out, repeat=repeat, pack=pack, id_key="n", **{"remainder": "pad"} if pack == "concat" else {}
    )
    train = manifest["splits"]["train"]
    starts = [piece for piece in wdsbuild.trace(out, range(train["samples"])) if not piece["offset"]]
    assert all(one["id"] != other["id"] for one, other in pairwise(starts))
    assert max(Counter((piece["id"], piece["sample"]) for piece in starts).values()) == 1
    used = used_in(out)
    assert {id: row["uses"] for id, row in used.items()} == Counter(piece["id"] for piece in starts)
    assert train["tokens"]["repeated"] == sum(row["tokens"] * (row["uses"] - 1) for row in used.values()) > 0
    assert train["text_bytes"] == sum(row["bytes"] * row["uses"] for row in used.values())
    assert {row["uses"] for row in used_in(out, "validation").values()} == {1}


def sides_of(*outs):
    sides = {}
    for row in chain(*map(table_of, outs)):
        if row["used"] and row["repo"]:
            sides.setdefault(row["repo"], set()).add(row["split"])
    return sides


@pytest.mark.parametrize("validation", [{"validation_frac": 0.3}, {"validation_tokens": 900}])
def test_a_group_is_on_one_side_and_is_sampled_whole_in_its_order(small_units, tmp_path, out, validation):
    records = records_of(400, repos=40)
    records += [record | {"repo": "fork", "n": f"fork {record['n']}"} for record in records[:60]]
    build(save_parts(tmp_path / "corpus", records, 4), out, group_by="repo", id_key="n", max_tokens=4000, **validation)
    sides = sides_of(out)
    assert {tuple(own) for own in sides.values()} == {("train",), ("validation",)}
    texts_of = {record["n"]: record["text"] for record in records}
    assert not {texts_of[id] for id in used_in(out)} & {texts_of[id] for id in used_in(out, "validation")}
    table = [row for row in table_of(out) if row["split"] == "train" and row["repo"]]
    cut = {row["repo"] for row in table if row["used"]} & {row["repo"] for row in table if row["fate"] == "not_sampled"}
    assert len(cut) <= 1
    order = list(dict.fromkeys(piece["id"] for piece in wdsbuild.trace(out, range(4000 // 64))))
    for repo in sides:
        own = [row["id"] for row in table if row["repo"] == repo and row["used"]]
        assert [id for id in order if id in own] == own


@pytest.mark.parametrize("options", [{}, {"validation_frac": 0}, {"validation_frac": 0.6}])
def test_a_later_phase_keeps_the_groups_apart(tmp_path, options):
    first, later = (save(tmp_path / f"{seed}.jsonl", records_of(300, seed, repos=30)) for seed in (1, 2))
    build(first, tmp_path / "main", group_by="repo", validation_frac=0.3, remainder="pad")
    build([first, later], tmp_path / "next", after=tmp_path / "main", **options)
    sides = sides_of(tmp_path / "main", tmp_path / "next")
    assert {tuple(own) for own in sides.values()} == {("train",), ("validation",)}


@pytest.mark.parametrize("options", [{"validation_frac": 0.7}, {"validation_tokens": 900}, {"split_seed": 4}])
def test_groups_keep_their_side_when_a_later_phase_has_only_new_documents(tmp_path, options):
    first = save(tmp_path / "first.jsonl", records_of(200, 1, repos=20))
    later = save(tmp_path / "later.jsonl", records_of(300, 2, repos=40))
    build(None, tmp_path / "main", mix={first: 1}, group_by="repo", validation_frac=0.3)
    build(later, tmp_path / "next", after=tmp_path / "main", **options)
    sides = sides_of(tmp_path / "main", tmp_path / "next")
    assert {tuple(own) for own in sides.values()} == {("train",), ("validation",)}


def test_given_splits_keep_the_groups_apart_too(tmp_path):
    def part(seed, repos):
        return save(tmp_path / f"{seed}.jsonl", records_of(200, seed, repos=repos))

    build(None, tmp_path / "main", split={"train": part(1, 30), "test": part(2, 10)}, group_by="repo", remainder="pad")
    build(None, tmp_path / "next", split={"train": part(3, 35), "test": part(4, 20)}, after=tmp_path / "main")
    assert {tuple(own) for own in sides_of(tmp_path / "main", tmp_path / "next").values()} == {("train",), ("test",)}


def test_grouping_can_be_left_for_a_corpus_without_the_field(tmp_path, out):
    build(save(tmp_path / "code.jsonl", records_of(100)), tmp_path / "main", group_by="repo")
    web = save(tmp_path / "web.jsonl", texts(100, 5))
    with pytest.raises(wdsbuild.Error, match='has the field "repo"'):
        build(web, tmp_path / "refused", after=tmp_path / "main")
    assert build(web, out, after=tmp_path / "main", group_by="none")["recipe"]["group_by"] is None


def test_a_group_is_known_by_its_value_and_not_by_its_type(tmp_path):
    for name, spelled in {"integers": int, "numbers": float, "texts": str}.items():
        records = [{"text": text, "site": spelled(number % 20)} for number, text in enumerate(texts(200))]
        build(save(tmp_path / f"{name}.jsonl", records), tmp_path / name, group_by="site", validation_frac=0.4)
    assert digests(tmp_path / "integers") == digests(tmp_path / "numbers") == digests(tmp_path / "texts")


def test_the_files_at_the_top_of_a_tree_are_one_group(tmp_path, out):
    for number, text in enumerate(texts(60)):
        path = tmp_path / "tree" / (f"repo-{number}" if number % 2 else "") / f"{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    build(tmp_path / "tree", out, include="*.py", group_by="repo", validation_frac=0.5)
    assert len({row["split"] for row in table_of(out) if not row["repo"]}) == 1


def test_a_source_that_would_be_used_without_end_is_refused(tmp_path, out):
    with pytest.raises(wdsbuild.Error, match="the limit is 10,000"):
        build(None, out, mix={save(tmp_path / "a.jsonl", texts(30)): 1}, max_tokens="10B", max_epochs=1e9)
