"""Shuffle, dedup and mixing."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, digests, rows, save, save_parts, texts
from wdsbuild.execution import exchange

STEPS = [dict(zip(("shuffle", "dedup", "mix"), on)) for on in product((False, True), repeat=3)]


def name_of(steps):
    return "+".join(name for name, on in steps.items() if on) or "plain"


def options_for(steps, first, second):
    sources = {"mix": {first: 2, second: 1}} if steps["mix"] else {"inputs": [first, second]}
    return {"inputs": None, "shuffle": steps["shuffle"], "dedup": steps["dedup"], "shards": 3} | sources


def two_sources(folder):
    first = texts(300, 1)
    return str(save_parts(folder / "a", first + first[::5], 6)), str(
        save_parts(folder / "b", texts(200, 2) + first[::7], 4)
    )


@pytest.mark.parametrize("steps", STEPS, ids=name_of)
def test_bytes_depend_on_no_runtime_or_store(small_units, monkeypatch, tmp_path, bucket, steps):
    options = options_for(steps, *two_sources(tmp_path))
    expected = build(out=tmp_path / "one", **options)
    monkeypatch.setattr(exchange, "LEAST_FAN_IN", 3)
    runtimes = {
        tmp_path / "small": {"memory": "1kB"},
        tmp_path / "three": {"workers": 3, "memory": "60kB"},
        f"{bucket}/out": {},
    }
    for out, runtime in runtimes.items():
        assert build(out=out, **options, **runtime) == expected
        assert digests(out) == digests(tmp_path / "one")
    assert_balanced(expected)
    assert ("merge" in (tmp_path / "small/run.json").read_text()) == (steps["shuffle"] or steps["dedup"])


@pytest.mark.parametrize("pack", ["concat", "best-fit", "none"])
def test_shuffle_moves_whole_samples(corpus, tmp_path, pack):
    def samples(name, **options):
        build(corpus, tmp_path / name, pack=pack, boundaries=True, subset="head=train:50", max_count=40, **options)
        return list(zip(*(rows(tmp_path / name, member=f"{column}.npy") for column in ("input_ids", "segment_ids"))))

    plain, shuffled = samples("plain"), samples("shuffled", shuffle=True, memory="50kB")
    assert shuffled != plain and sorted(shuffled) == sorted(plain)
    assert rows(tmp_path / "shuffled", "head") == [ids for ids, _ in shuffled[:50]]
    assert rows(tmp_path / "shuffled", "validation") == rows(tmp_path / "plain", "validation")


def test_shuffled_order_has_no_trace_of_the_input(tmp_path):
    def order(seed):
        numbers = iter(map(str, range(8000)))
        build(
            numbers, tmp_path / str(seed), tokenizer="none", shuffle=True, validation_frac=0, seed=seed, memory="300kB"
        )
        return np.array(rows(tmp_path / str(seed), member="txt"), int)

    found, places = order(0), np.arange(8000)
    assert sorted(found) == places.tolist()
    pairs = [(found, places), (found[1:], found[:-1]), (found, order(1))]
    pairs += [(found >> bit & 1, places >> other & 1) for bit in range(3) for other in range(3)]
    assert max(abs(np.corrcoef(*pair)[0, 1]) for pair in pairs) < 4 / 8000**0.5


def test_dedup_keeps_the_first_and_protects_held_out_splits(small_units, tmp_path, out):
    split = {"train": list("abcabxyxd"), "validation": list("xzz"), "test": list("ywx")}
    paths = {name: save_parts(tmp_path / name, own, 3) for name, own in split.items()}
    manifest = build(None, out, split=paths, tokenizer="none", dedup=True)
    assert {name: "".join(rows(out, name, "txt")) for name in split} == {
        "train": "abcd",
        "validation": "xz",
        "test": "yw",
    }
    assert manifest["ledger"]["documents"]["skipped"] == {"duplicate": 4, "in_other_split": 3}


def numbered(folder, letter, count):
    """Each document fills one sample of 8, so a sample says where it came from."""
    return str(save(folder / f"{letter}.jsonl", [f"{letter}{number:06d}" for number in range(count)]))


def origins(out):
    return [(chr(ids[0]), int(bytes(ids[1:-1]))) for ids in rows(out)]


def test_mix_follows_its_weights_evenly_over_the_whole_extent(tmp_path, out):
    weights = {"a": 0.5, "b": 0.3, "c": 0.2}
    mix = [f"{numbered(tmp_path, letter, 2000)}={weight}" for letter, weight in weights.items()]
    manifest = build(None, out, mix=mix, max_tokens=8 * 1001 + 5, seq_len=8, validation_frac=0, shards=7)
    found = origins(out)
    assert len(found) == len(set(found)) == 1001
    for (letter, weight), source in zip(weights.items(), manifest["sources"]):
        seen = np.cumsum([own == letter for own, _ in found])
        assert abs(seen[-1] - weight * 1001) < 1
        assert np.abs(seen - weight * np.arange(1, 1002)).max() < 1.5
        quarters = np.bincount([number // 500 for own, number in found if own == letter])
        assert np.abs(quarters / seen[-1] - 0.25).max() < 0.1
        assert (source["share"], source["epochs"]) == (seen[-1] / 1001, seen[-1] / 2000)
    assert manifest["ledger"]["tokens"]["dropped"] == {"not_sampled": 8 * (6000 - 1001)}


def test_nothing_repeats_unless_allowed(tmp_path, out):
    mix = {numbered(tmp_path, "a", 1000): 1, numbered(tmp_path, "b", 100): 1}
    options = {"mix": mix, "seq_len": 8, "validation_frac": 0, "shards": 4}
    assert build(None, tmp_path / "most", **options)["splits"]["train"]["samples"] == 200
    with pytest.raises(wdsbuild.Error, match=r"b\.jsonl has 800 train tokens.* is 2,000.*--max-epochs 3.*tokens 1600"):
        build(None, out, max_tokens="4k", **options)
    manifest = build(None, out, max_tokens="4k", max_epochs=3, **options)
    times = Counter(number for letter, number in origins(out) if letter == "b")
    assert Counter(times.values()) == {2: 50, 3: 50}
    assert (manifest["sources"][1]["epochs"], manifest["ledger"]["tokens"]["repeated"]) == (2.5, 8 * 150)


def test_padded_mixes_weigh_tokens_not_samples(tmp_path, out):
    mix = {str(save(tmp_path / f"{size}.jsonl", [f"{n:0{size - 1}d}" for n in range(400)])): 1 for size in (8, 32)}
    manifest = build(None, out, mix=mix, pack="pad", seq_len=32, validation_frac=0)
    assert [(source["samples"], source["share"]) for source in manifest["sources"]] == [(400, 0.5), (100, 0.5)]


def test_max_tokens_alone_is_only_a_cap(tmp_path):
    corpus, options = numbered(tmp_path, "a", 100), {"seq_len": 8, "validation_frac": 0}
    build(corpus, tmp_path / "few", max_tokens=32, **options)
    assert len(set(origins(tmp_path / "few"))) == 4
    assert build(corpus, tmp_path / "all", max_tokens="10B", **options)["splits"]["train"]["samples"] == 100


def test_a_toml_recipe_reads_each_source_its_own_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "web.jsonl", texts(100, 1))
    save(tmp_path / "code.jsonl", [{"content": text} for text in texts(100, 2)])
    (tmp_path / "mix.toml").write_text(
        'out = "out"\nseq-len = 32\nmax_tokens = "3.2k"\n'
        '[[mix]]\ninput = "web.jsonl"\nweight = 3\n'
        '[[mix]]\ninput = "code.jsonl"\nweight = 1\ntext-key = "content"\nname = "code"\n'
    )
    sources = wdsbuild.build(config="mix.toml", tokenizer="bytes", workers=1)["sources"]
    assert [(source["name"], source["samples"]) for source in sources] == [("web.jsonl", 75), ("code", 25)]
