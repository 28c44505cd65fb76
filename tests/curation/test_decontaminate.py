import random

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests.corpora import assert_balanced, build, digests, run, save
from tests.curation.texts import ALPHABETS, ngrams, random_words, typed, words_of
from wdsbuild.curate import benchmark, words
from wdsbuild.errors import InputError, UsageError

QUESTION = "Natalia sold clips to 48 of her friends in April, and then she sold half as many clips in May."


def runs_of(field, n):
    """`field` is a list of words, and no question."""
    weights = [0.5 if word in ALPHABETS["Chinese"] else 1 for word in field]
    fresh = [word not in field[:at][-2:] for at, word in enumerate(field)]
    proper = [is_fresh and not (len(word) == 1 and word.isascii()) for word, is_fresh in zip(field, fresh)]
    runs = []
    for start in range(len(field)):
        stop = next((stop for stop in range(start, len(field) + 1) if sum(weights[start:stop]) >= n), start)
        if sum(proper[start:stop]) >= min(3, -(-n // 4)):
            runs.append(tuple(field[start:stop]))
    return runs or ([tuple(field)] if sum(weights) >= min(8, n) and any(proper) and sum(fresh) >= 3 else [])


def is_contaminated(text, fields, n):
    own = words_of(text)
    return any(run in ngrams(own, len(run)) for field in fields for run in runs_of(words_of(field), n))


@pytest.mark.filterwarnings("ignore:.*too short")
@given(
    st.integers(), st.sampled_from(list(ALPHABETS)), st.sampled_from([3, 8, 9, 13, 20]), st.sampled_from([64, 1 << 17])
)
def test_it_equals_the_obvious_way(seed, language, n, at_a_time):
    rng = random.Random(seed)
    fields = [random_words(rng, language, rng.randint(0, 32)) for _ in range(12)]
    documents = []
    for _ in range(40):
        field = rng.choice(fields)
        quoted = field[rng.choice([0, 0, 1, 4]) : len(field) - rng.choice([0, 0, 1, 4])]
        before, after = (random_words(rng, language, rng.choice([0, 1, 30])) for _ in range(2))
        documents.append(typed(rng, before + quoted + after) + ".")
    # Words that run on from one document into the next are no match.
    documents += [typed(rng, fields[0][:5]) + ".", typed(rng, fields[0][5:]) + "."]
    fields[-1] = random_words(rng, language, 26)  # A benchmark of short fields alone is refused.
    fields = [typed(rng, field) for field in fields]
    items = [{"passage": fields[at], "choices": {"texts": fields[at + 1 : at + 3]}, "n": 1} for at in range(0, 12, 3)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(words, "_AT_A_TIME", at_a_time)
        kept = list(wdsbuild.Reader([{"text": text} for text in documents], decontaminate=items, ngram=n))
    assert kept == [text for text in documents if not is_contaminated(text, fields, n)]


@pytest.fixture
def corpus(tmp_path):
    documents = [f"Page {n} is clean." for n in range(30)] + [f"{n}: {QUESTION.upper()} Why?" for n in range(3)]
    return save(tmp_path / "corpus.jsonl", documents)


@pytest.fixture
def questions(tmp_path):
    (tmp_path / "questions.csv").write_text(f'question,answer\n"{QUESTION}",72\nWhat is it?,7\n')
    return tmp_path / "questions.csv"


def test_the_user_is_told_what_was_looked_for_and_what_matched(corpus, questions, tmp_path):
    out = tmp_path / "out"
    result = run("build", corpus, "--out", out, "--tokenizer", "none", "--decontaminate", questions)
    match = f"{questions}, item 0"
    assert "2 items, of which 1 are too short" in result.stdout and f"3 contaminated by {match}" in result.stdout
    assert "If that is boilerplate" in result.stderr
    last = pyarrow.parquet.read_table(out / "documents").to_pylist()[-1]
    assert (last["fate"], last["detail"]) == ("contaminated", match)


def test_a_store_remembers_its_benchmark(corpus, questions, tmp_path):
    manifest = build(corpus, tmp_path / "text", decontaminate=questions)
    assert_balanced(manifest)
    for name, options in (("clean", {"decontaminate": questions}), ("plain", {})):
        wdsbuild.tokenize(corpus, tmp_path / name, tokenizer="bytes", workers=1, **options)
    for name, options in (("without", {}), ("with", {"decontaminate": questions})):
        assert build(tmp_path / "clean", tmp_path / name, **options)["ledger"] == manifest["ledger"]
        assert digests(tmp_path / name) == digests(tmp_path / "text")
    with pytest.raises(UsageError, match="was made with no --decontaminate"):
        build(tmp_path / "plain", tmp_path / "out", decontaminate=questions)

    questions.write_text(questions.read_text().replace("48", "49"))
    with pytest.raises(UsageError, match="was made with another --decontaminate"):
        build(tmp_path / "clean", tmp_path / "out", decontaminate=questions)
    with pytest.raises(wdsbuild.Error, match="a benchmark"):
        build(corpus, tmp_path / "text", decontaminate=questions)


def test_a_generator_serves_every_source(corpus, tmp_path):
    mix = [{"input": corpus, "weight": 1}, {"input": corpus, "weight": 1, "min_chars": 2}]
    manifest = build(None, tmp_path / "out", mix=mix, decontaminate=iter([QUESTION]), validation_frac=0)
    assert manifest["ledger"]["documents"]["skipped"]["contaminated"] == 6


def test_wrong_benchmarks(corpus, questions, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has no records"):
        build(corpus, tmp_path / "out", decontaminate=save(tmp_path / "empty.jsonl", []))
    with pytest.raises(UsageError, match="--ngram needs --decontaminate"):
        build(corpus, tmp_path / "out", ngram=8)
    monkeypatch.setattr(benchmark, "MAX_WORDS", 10)
    with pytest.raises(InputError, match="over 10 words"):
        build(corpus, tmp_path / "out", decontaminate=questions)
