"""Held-out text stays held out: within a build, and over the builds of a project."""

import json
import random
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, manifest_of, run, save, save_parts
from wdsbuild.cli import main
from wdsbuild.errors import InputError, UsageError
from wdsbuild.inspection import diff
from wdsbuild.pipeline import provenance

DATA = Path(__file__).parent.parent / "data"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page(number, ending=""):
    """A record whose id is the page's number. Pages with another ending are near-copies."""
    rng = random.Random(number)
    return {"text": " ".join(f"{rng.getrandbits(12):x}" for _ in range(80)) + ending, "id": str(number)}


def pages(name, numbers, ending=""):
    return save(Path(name), [page(number, ending) for number in numbers])


def sides(out):
    """The ids that are trained on, and those that are held out."""
    used = [row for row in pq.read_table(f"{out}/documents").to_pylist() if row["used"]]
    return tuple({row["id"] for row in used if (row["split"] == "train") == is_train} for is_train in (True, False))


def phase(inputs, out, **options):
    manifest = build(inputs, out, **{"id_key": "id", "pack": "pad", "seq_len": 400} | options)
    assert_balanced(manifest)
    return sides(out)


def skipped(out):
    return manifest_of(out)["ledger"]["documents"]["skipped"]


@pytest.mark.parametrize("seed", range(12))
def test_no_page_of_a_random_project_is_on_both_sides(small_units, monkeypatch, seed):
    """Each phase names only the one before it. With --near-dedup, each also reads another crawl of the pages."""
    monkeypatch.setattr(provenance, "VOLUME_ROWS", 64)
    rng = random.Random(seed)
    near_dedup = seed % 2 == 0
    trained, held = set(), set()
    for number in range(4):

        def source(name, fresh, number=number):
            numbers = rng.choices(range(200), k=100) + [1000 * (number + 1) + fresh + n for n in range(60)]
            records = [page(n, f" crawl {rng.randrange(9)}" * near_dedup) for n in numbers]
            folder = save_parts(Path(f"in{number}-{name}"), records, 3)
            if rng.random() < 0.3:
                wdsbuild.tokenize(folder, f"{folder}-store", tokenizer="bytes", id_key="id", near_dedup=True, workers=1)
                return f"{folder}-store"
            return str(folder)

        first, second = source("a", 0), source("b", 100)
        amount = rng.choice([{}, {}, {"validation_frac": 0.3}, {"validation_tokens": 4000}])
        options = rng.choice(
            [
                {"inputs": [first, second]} | amount,
                {"inputs": [first, second], "max_tokens": 20_000} | amount,
                {"inputs": None, "mix": {first: 1, second: 2}, "validation_by_source": True} | amount,
                {"inputs": None, "split": {"train": first, "test": second}},
            ]
        )
        options |= {"near_dedup": near_dedup, "seed": number, "memory": rng.choice(["600MB", "200kB"])}
        if "store" not in first + second and rng.random() < 0.3 and number == 3:
            options["split_seed"] = 5
        link = rng.choice(["after", "exclude"])
        train, held_out = phase(out=f"phase{number}", **options, **{link: f"phase{number - 1}"} if number else {})
        assert train and held_out
        if number and link == "exclude":
            assert not train & sides(f"phase{number - 1}")[0]
        trained |= train
        held |= held_out
        assert not trained & held
    assert diff.diff("phase0", "phase3")["leaked"] == 0 and wdsbuild.verify("phase3")["ok"]


def test_only_the_split_seed_changes_what_is_held_out():
    corpus = pages("a.jsonl", range(200))
    first = phase(corpus, "first", shuffle=True)
    assert phase(corpus, "seeded", shuffle=True, seed=1) == first
    assert phase(corpus, "other", split_seed=1) != first


def test_copies_make_a_page_no_likelier_to_be_held_out():
    crawls = [pages(f"{n}.jsonl", range(200), f" mirror {n}") for n in range(6)]
    assert phase(crawls, "all", near_dedup=True) == phase(crawls[0], "first")


@pytest.mark.parametrize(
    "options", [{}, {"validation_frac": 0.3}, {"validation_tokens": 5000, "split_seed": 4}, {"validation_frac": 0}]
)
def test_the_cutoff_is_used_again(options):
    corpus = pages("a.jsonl", range(300))
    train, held = phase(corpus, "main", max_tokens=40_000, **options)
    rest, again = phase(corpus, "anneal", exclude="main")
    assert again == held and rest == {str(n) for n in range(300)} - train - held
    assert phase(corpus, "epoch-2", after="main") == (train | rest, held)
    more, grown = phase([corpus, pages("b.jsonl", range(300, 900))], "grown", after="main")
    assert train < more and held <= grown and len(grown) == pytest.approx(3 * len(held), rel=0.5)


def test_each_source_gets_its_own_cutoff_again():
    mix = {pages("web.jsonl", range(400)): 9, pages("code.jsonl", range(400, 460)): 1}
    _, held = phase(None, "main", mix=mix, validation_by_source=True, validation_tokens=3000, max_tokens=20_000)
    assert phase(None, "anneal", mix=mix, exclude="main")[1] == held
    assert list(manifest_of("anneal")["splits"]) == ["train", "validation_web", "validation_code"]


def test_other_validation_options_move_and_drop_documents():
    corpus = pages("a.jsonl", range(300))
    train, held = phase(corpus, "main", validation_frac=0.2)
    assert phase(corpus, "larger", after="main", validation_frac=0.5) == (train, held)
    smaller = phase(corpus, "smaller", after="main", validation_tokens=1000)
    assert smaller[0] == train and len(smaller[1]) == 4 and skipped("smaller") == {"held_out_before": len(held) - 4}
    with pytest.raises(InputError, match=r"cannot be met: only .* no earlier dataset trained on"):
        phase(corpus, "too-many", after="main", validation_tokens=50_000)

    given = phase(None, "given", after="main", split={"train": pages("b.jsonl", [999]), "test": corpus})
    assert given == ({"999"}, held) and skipped("given") == {"trained_before": len(train)}


def test_a_recrawl_keeps_its_sides():
    train, held = phase(pages("a.jsonl", range(300)), "main", near_dedup=True)
    recrawl = pages("b.jsonl", range(300), " updated")
    again, held_again = phase(recrawl, "next", near_dedup=True, after="main")
    assert again == train and held_again < held
    assert {row["detail"] for row in pq.read_table("next/documents").to_pylist()} == {None, "main"}


def test_a_text_that_two_sources_share_is_not_trained_on():
    mix = {pages("a.jsonl", range(500)): 1, pages("b.jsonl", range(50)): 1}
    train, held = phase(None, "out", mix=mix, validation_by_source=True, validation_tokens=5000, max_epochs=20)
    assert not train & held and skipped("out")["in_other_split"] > 10


def test_train_loses_what_a_given_split_holds():
    split = {"train": pages("a.jsonl", [1, 2, 2, 3]), "test": pages("b.jsonl", [2, 4])}
    assert phase(None, "out", split=split) == ({"1", "3"}, {"2", "4"})
    assert skipped("out") == {"in_other_split": 2}
    with pytest.raises(InputError, match=r"in_other_split.*--subset"):
        phase(None, "same", split={"train": "a.jsonl", "test": "a.jsonl"})


def test_an_earlier_dataset_that_moved_must_be_named():
    corpus = pages("a.jsonl", range(100))
    first = phase(corpus, "project/one")
    phase(pages("b.jsonl", range(100, 200)), "project/two", after="project/one")
    shutil.move("project", "moved")
    assert phase(corpus, "three", after="moved/two", split_seed=1)[0] == first[0]
    shutil.move("moved/one", "elsewhere")
    with pytest.raises(UsageError, match=r"went on from the dataset project/one.*another --after"):
        phase(corpus, "four", after="moved/two")
    assert phase(corpus, "four", after=["moved/two", "elsewhere"]) == first


def test_what_an_earlier_dataset_lacks_is_refused():
    corpus = pages("a.jsonl", range(100))
    phase(corpus, "plain", split_seed=3)
    with pytest.raises(UsageError, match=r"lacks their MinHash signatures.*--dedup"):
        phase(corpus, "out", after="plain", near_dedup=True)
    with pytest.raises(UsageError, match="has no provenance"):
        phase(corpus, "out", after=DATA / "version-1/npy")

    wdsbuild.tokenize(corpus, "store", tokenizer="bytes", id_key="id", workers=1)
    with pytest.raises(UsageError, match="Tokenize again with --split-seed 3, or pass --validation-tokens"):
        phase("store", "out", after="plain")
    assert phase("store", "out", after="plain", validation_tokens=1)[1] < sides("plain")[1]

    phase(corpus, "asked", template="Q: {text}")
    with pytest.raises(UsageError, match="another template"):
        phase(corpus, "other", template="Question: {text}", after="asked")
    assert phase(corpus, "same", template="Q: {text}", after="asked") == sides("asked")
    phase(corpus, "other", template="Question: {text}")
    assert main(["diff", "asked", "other"]) == 1


def test_diff(monkeypatch, capsys):
    corpus = pages("a.jsonl", [*range(200), *range(50)])
    one = phase(corpus, "one", subset="few=train:3")
    two = phase(corpus, "two", split_seed=1)
    monkeypatch.setattr(diff, "_BUCKET_ENTRIES", 64)
    assert main(["diff", "one", "two", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    names = ("train", "validation")
    assert found["shared"] == {a: {b: len(own & theirs) for b, theirs in zip(names, two)} for a, own in zip(names, one)}
    assert found["options"] == {"split_seed": [0, 1], "subset": [{"few": ["train", 3]}, {}]}

    result = run("diff", "one", "two")
    assert result.returncode == 1 and "--split-seed: 0 in one, 1 in two" in result.stdout and "--after" in result.stderr
    phase(corpus, "three", split_seed=1, after="one")
    result = run("diff", "one", "three")
    assert result.returncode == 0 and "Neither trains" in result.stdout


def test_a_dataset_of_provenance_version_1_is_told_apart_by_split():
    old = DATA / "provenance-1"
    splits = [row["split"] for row in pq.read_table(old / "documents").to_pylist() if row["used"]]
    shared = diff.diff(str(old), str(old))["shared"]
    assert [shared[name][name] for name in shared] == [splits.count(name) for name in shared] and len(shared) == 2
