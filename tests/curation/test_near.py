import itertools
import json
import os
import random
import subprocess
import sys

import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, digests, save, save_parts
from tests.curation.texts import ALPHABETS, jaccard, random_words, typed
from tests.pipeline.test_ray import ray_environment  # noqa: F401 (a fixture)
from tests.pipeline.test_safety import fail_commit, snapshot
from wdsbuild.cli import main
from wdsbuild.errors import UsageError
from wdsbuild.select import near
from wdsbuild.store import work_units


def table_of(out):
    return pyarrow.parquet.read_table(out / "documents").to_pylist()


def fates(out):
    return [row["fate"] for row in table_of(out)]


def families(seed, count, size):
    """Near-copies of `count` pages, in a random order."""
    rng = random.Random(seed)
    pages = [" ".join(random_words(rng, "English", 80)) for _ in range(count)]
    documents = [f"{page} {number}" for page in pages for number in range(size)]
    rng.shuffle(documents)
    return documents


@pytest.mark.parametrize("language", ALPHABETS)
def test_similar_pairs_are_caught_and_others_are_not(language, tmp_path):
    rng = random.Random(language)
    pairs = []
    for length, changed in itertools.product([50] * 25 + [500] * 5 + [5000], [0, 0.04, 0.36, 0.6]):
        words = random_words(rng, language, length)
        shared = round(length * (1 - changed))
        pairs.append((typed(rng, words), typed(rng, words[:shared] + random_words(rng, language, length - shared))))
    documents = [text for pair in pairs for text in pair]
    build(save(tmp_path / "a.jsonl", documents), tmp_path / "out", near_dedup=True, validation_frac=0)
    similar = [jaccard(*pair) for pair in pairs]
    assert all(one >= 0.9 or one <= 0.5 for one in similar)
    assert fates(tmp_path / "out") == [
        fate for one in similar for fate in ("kept", "near_duplicate" if one > 0.5 else "kept")
    ]


def test_short_texts_are_compared_exactly_and_held_out_splits_come_first(tmp_path):
    (page,) = families(0, 1, 1)
    train = save(tmp_path / "train.jsonl", [page, "a b", "a b", "A b", "?", "!"])
    test = save(tmp_path / "test.jsonl", [page + "\n"])
    build(None, tmp_path / "out", split={"train": train, "test": test}, near_dedup=True, tokenizer="none")
    assert fates(tmp_path / "out") == ["near_duplicate", "kept", "duplicate", "kept", "kept", "kept", "kept"]
    assert table_of(tmp_path / "out")[0]["detail"] == f"{test}, record 0"


def test_the_result_depends_on_no_worker_file_memory_or_store(tmp_path, monkeypatch):
    monkeypatch.setattr(work_units, "UNIT_BYTES", 4)
    documents = families(1, 20, 12)
    options = {"near_dedup": True, "validation_frac": 0.05}
    manifest = build(save(tmp_path / "one.jsonl", documents), tmp_path / "one", **options)
    assert manifest["ledger"]["documents"] == {
        "read": 240,
        "kept": 20,
        "skipped": {"near_duplicate": 220},
        "truncated": 0,
    }
    assert_balanced(manifest)

    parts = save_parts(tmp_path / "parts", documents, 12)
    build(parts, tmp_path / "many", workers=2, memory="400kB", **options)
    files = sorted(parts.iterdir(), key=lambda file: (len(file.name), file.name))
    wdsbuild.tokenize(files[:5], tmp_path / "store", tokenizer="bytes", near_dedup=True, workers=1)
    build([tmp_path / "store", *files[5:]], tmp_path / "stored", **options)
    originals = [row["detail"] and int(row["detail"].split()[-1]) % 20 for row in table_of(tmp_path / "one")]
    for name in ("many", "stored"):
        assert digests(tmp_path / name) == digests(tmp_path / "one")
        assert [row["detail"] and int(row["detail"].split()[-1]) for row in table_of(tmp_path / name)] == originals

    build(parts, tmp_path / "few", limit=50, **options)
    build(tmp_path / "store", tmp_path / "few-stored", limit=50, **options)
    assert fates(tmp_path / "few") == fates(tmp_path / "few-stored") and "near_duplicate" in fates(tmp_path / "few")


def test_comparisons_grow_with_the_copies_and_not_with_their_square(tmp_path, monkeypatch):
    compared = []
    similarities = near.similarities
    monkeypatch.setattr(
        near, "similarities", lambda some, others: compared.append(len(some)) or similarities(some, others)
    )
    manifest = build(
        save(tmp_path / "a.jsonl", families(2, 1, 3000)), tmp_path / "out", near_dedup=True, validation_frac=0
    )
    assert manifest["ledger"]["documents"]["kept"] == 1
    assert 3000 <= sum(compared) <= near.COMPARISONS * 3000


def test_each_source_has_its_own_options(tmp_path):
    rng = random.Random(3)
    words = random_words(rng, "English", 400)
    pair = [" ".join(words), " ".join(words[:320] + random_words(rng, "English", 80))]
    own = [{}, {"dedup": True}, {"near_dedup": True}, {"near-dedup": True, "similarity": 0.5}]
    inputs = [[f"{n} {pair[0]}"] * 2 + [f"{n} {pair[1]}"] for n in range(4)]
    mix = [{"input": save(tmp_path / f"{n}.jsonl", inputs[n]), "weight": 1} | own[n] for n in range(4)]
    mix[3]["input"] = save(tmp_path / "3.jsonl", [text.replace("a", "b") for text in inputs[3]])
    build(None, tmp_path / "out", mix=mix, validation_frac=0)
    dropped = [fate if "duplicate" in fate else "" for fate in fates(tmp_path / "out")]
    assert dropped == ["", "", "", "", "duplicate", "", "", "duplicate", "", "", "duplicate", "near_duplicate"]


def test_what_is_refused(tmp_path):
    corpus = save(tmp_path / "a.jsonl", families(4, 2, 2))
    wdsbuild.tokenize(corpus, tmp_path / "store", tokenizer="bytes", workers=1)
    with pytest.raises(UsageError, match=r"has none.*tokenize --near-dedup"):
        build(tmp_path / "store", tmp_path / "out", near_dedup=True)
    with pytest.raises(UsageError, match="--similarity needs --near-dedup"):
        build(corpus, tmp_path / "out", similarity=0.9)
    with pytest.raises(UsageError, match=r"from 0\.3 to 1"):
        build(corpus, tmp_path / "out", near_dedup=True, similarity=80)


@pytest.fixture
def everything(tmp_path):
    """The options of a build in which each kind of curation drops something."""
    documents = ["<script>alert(1)</script> " + text for text in families(5, 6, 4)]
    documents += [" ".join(f"<b>no{n}</b>" for n in range(20)), "<i>rude</i>"]
    records = [{"text": text, "score": number} for number, text in enumerate(["<u>low</u>", *documents])]
    code = "def polite(record):\n    return None if 'rude' in record['text'] else record\npolite.cache_key = 1\n"
    (tmp_path / "mine.py").write_text(code)
    return {
        "inputs": str(save_parts(tmp_path / "corpus", records, 2)),
        "where": "score > 0",
        "transform": f"{tmp_path}/mine.py:polite",
        "decontaminate": str(save(tmp_path / "benchmark.jsonl", documents[-2:-1])),
        "near_dedup": True,
        "validation_frac": 0,
        "tokenizer": "bytes",
        "seq_len": 64,
    }


def test_a_failure_at_any_commit_resumes(everything, tmp_path, monkeypatch):
    manifest = build(out=tmp_path / "whole", **everything)
    assert manifest["ledger"]["documents"]["skipped"] == {"contaminated": 1, "filtered": 2, "near_duplicate": 18}
    for commit in itertools.count():
        out = tmp_path / f"out{commit}"
        with monkeypatch.context() as patch:
            fail_commit(patch, commit)
            try:
                build(out=out, **everything)
                break
            except wdsbuild.Error as error:
                assert "No space left" in str(error)
        build(out=out, **everything)
        assert snapshot(out) == snapshot(tmp_path / "whole")
    assert commit > 15


@pytest.mark.xdist_group("ray")
def test_on_ray(ray_environment, everything, tmp_path):  # noqa: F811
    script = "import json, sys, wdsbuild; wdsbuild.build(backend='ray', **json.loads(sys.argv[1]))"
    arguments = [sys.executable, "-c", script, json.dumps(everything | {"out": str(tmp_path / "ray")})]
    result = subprocess.run(arguments, env=os.environ | ray_environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    build(out=tmp_path / "here", **everything)
    assert snapshot(tmp_path / "ray") == snapshot(tmp_path / "here")


def test_the_report_shows_what_went_as_text(everything, tmp_path):
    out, page = tmp_path / "out", tmp_path / "report.html"
    build(out=out, **everything)
    assert main(["report", str(out), "--out", str(page)]) == 0
    html = page.read_text()
    assert not any(tag in html for tag in ("<script", "<i>rude", "<u>"))
    for shown in ("Funnel of", "&lt;u&gt;low", "&lt;i&gt;rude", "--where score &gt; 0", "jsonl, item 0", "matched "):
        assert shown in html

    (out / "provenance/funnel.json").unlink()
    assert wdsbuild.verify(out)["ok"] and main(["report", str(out), "--out", str(page)]) == 0
    assert "rude" not in page.read_text()
