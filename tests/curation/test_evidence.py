"""What curation takes for a copy, a quote or an equal value, and the memory that it takes to tell."""

import json
import random
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import build, digests, save
from tests.curation.test_near import families, fates
from tests.curation.texts import random_words
from wdsbuild.curate import benchmark, words
from wdsbuild.curate.minhash import SIGNATURE, signatures_of
from wdsbuild.curate.steps import NgramStep
from wdsbuild.errors import InputError, UsageError
from wdsbuild.read.batch import Batch
from wdsbuild.select import near
from wdsbuild.store import manifest

pytestmark = pytest.mark.filterwarnings("ignore:.*too short")
NEAR = {"near_dedup": True, "validation_frac": 0}


def prose(count, seed):
    return " ".join(f"w{word}" for word in random_words(random.Random(seed), "English", count))


def signed(texts):
    return NgramStep(None, minhash=True)(Batch("", 0, count=len(texts), contents=texts)).attributes[SIGNATURE]


def kept(texts, items):
    return list(wdsbuild.Reader([{"text": text} for text in texts], decontaminate=items))


def examples():
    records = [{"q": prose(10, n), "a": prose(100, -1 - n)} for n in range(4)]
    return [*records, records[0] | {"a": records[0]["a"] + " indeed"}]


@pytest.mark.parametrize("kind", ["chat", "template"])
def test_what_all_examples_share_makes_no_copies(kind, tmp_path):
    records, options = examples(), {"template": prose(2000, 99) + " {q} {a}"}
    if kind == "chat":
        turns = [{"system": prose(2000, 99), "user": one["q"], "assistant": one["a"]} for one in records]
        records = [{"messages": [{"role": role, "content": text} for role, text in one.items()]} for one in turns]
        options = {"chat": True, "chat_template": tmp_path / "chat.jinja"}
        options["chat_template"].write_text(
            "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
        )
    build(save(tmp_path / "a.jsonl", records), tmp_path / "out", seq_len=32768, pack="none", **NEAR, **options)
    assert fates(tmp_path / "out") == ["kept"] * 4 + ["near_duplicate"]


def test_a_released_store_of_examples_is_refused_until_it_is_made_again(tmp_path):
    corpus, store = save(tmp_path / "a.jsonl", examples()), tmp_path / "store"
    options = {"tokenizer": "bytes", "template": "{q} {a}", "near_dedup": True, "workers": 1}
    wdsbuild.tokenize(corpus, store, **options)
    released = msgspec.structs.replace(manifest.load(str(store)), store_version=1)
    (store / "manifest.json").write_bytes(manifest.encode(released))
    with pytest.raises(UsageError, match=r"take in the template.*tokenize --near-dedup --overwrite"):
        build(store, tmp_path / "out", **NEAR)
    build(store, tmp_path / "exact", dedup=True, validation_frac=0)
    wdsbuild.tokenize(corpus, store, overwrite=True, **options)
    build(store, tmp_path / "out", **NEAR)
    assert fates(tmp_path / "out")[-1] == "near_duplicate"


@pytest.mark.parametrize("lead", ["What is the value of", prose(40, 0), "请计算下面这个算式的值"])
def test_sums_with_other_operators_are_no_copies(lead, tmp_path):
    sums = [
        "12 + 7",
        "12 - 7",
        "12 * 7",
        "12 ÷ 7",
        "12^7",
        "2+2-2",
        "2-2+2",
        "8/4",
        "8*4",
        "(x + y) * 3",
        "(x - y) * 3",
    ]
    texts = [f"{lead} {one}?" for one in [*sums, "12+7", "12 × 7"]]
    build(save(tmp_path / "a.jsonl", texts), tmp_path / "out", **NEAR)
    assert fates(tmp_path / "out") == ["kept"] * len(sums) + ["near_duplicate"] * 2


def test_one_operator_changes_little_of_a_long_text_and_many_change_much(tmp_path):
    texts = [f"{prose(400, 0)} 1 {sign} 2" for sign in "+*"]
    texts += ["\n".join(f"{n} {sign} {n + 3}" for n in range(99)) for sign in "+*"]
    build(save(tmp_path / "a.jsonl", texts), tmp_path / "out", **NEAR)
    assert fates(tmp_path / "out") == ["kept", "near_duplicate", "kept", "kept"]


def test_the_signs_of_prose_are_no_operators():
    text = "On 2020-01-02 or 01/02/2020, 9 - 5 -- I/O rose 3.5%, 4% in 2010–2012 (see p. 3-4) for a C++ 11 user: 5 +"
    signatures = signed([text, "3 more words than before", text.translate(str.maketrans("-/%+", "    "))])
    assert (signatures[0] == signatures[2]).all()


def test_a_long_text_is_signed_a_little_at_a_time(monkeypatch):
    monkeypatch.setattr(words, "_AT_A_TIME", 1024)
    texts = ["one two three four five", prose(3000, 0) + " a" * 500_000, prose(3000, 1), prose(9, 2)]
    whole = signatures_of(words.Words.of(texts))
    tracemalloc.start()
    signatures = signed(texts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (signatures == whole).all() and peak < len(texts[1])


def test_a_task_holds_only_some_of_a_large_section(tmp_path, monkeypatch):
    corpus = save(tmp_path / "a.jsonl", families(0, 500, 2))
    build(corpus, tmp_path / "whole", **NEAR)
    counts = []
    band_keys = near.band_keys
    monkeypatch.setattr(near, "band_keys", lambda some, bands: counts.append(len(some)) or band_keys(some, bands))
    build(corpus, tmp_path / "small", memory="4MB", **NEAR)
    assert max(counts) <= 400 and digests(tmp_path / "small") == digests(tmp_path / "whole")
    later = save(tmp_path / "b.jsonl", [*(f"{text} more" for text in families(0, 500, 1)), prose(99, 0)])
    build(later, tmp_path / "later", memory="4MB", exclude=tmp_path / "whole", **NEAR)
    assert fates(tmp_path / "later").count("kept") == 1


def test_a_benchmark_must_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "_WORDS_THAT_ALWAYS_FIT", 1)
    corpus, items = save(tmp_path / "a.jsonl", [prose(99, 0)]), [prose(11_000, 1)]
    with pytest.raises(InputError, match=r"over 10,000 words.*raise --memory"):
        build(corpus, tmp_path / "out", decontaminate=iter(items), memory="1MB", validation_frac=0)
    build(corpus, tmp_path / "out", decontaminate=iter(items), memory="2MB", validation_frac=0)
    assert fates(tmp_path / "out") == ["kept"]


def test_a_term_is_no_quote_but_a_short_question_is():
    terms = ["中华人民共和国民事诉讼法", "โรงพยาบาลมหาวิทยาลัย"]
    items = [{"Question": "我国规定起诉期限的法律是", "A": terms[0], "B": terms[1]}, {"q": "长江最后流入哪一片海？"}]
    clean = [f"讲座：{term}。" for term in terms]
    assert kept([*clean, "一、我国规定起诉期限的法律是（）", "问：长江最后流入哪一片海？"], items) == clean


@pytest.mark.parametrize("run", [range(1, 16), range(1990, 2010), "abcdefghijklmnop", [True, False] * 9, [0] * 9])
def test_counting_and_repeating_are_no_quotes(run):
    test = f"assert middle({list(run)}) == 8"
    clean = "In May: " + " ".join(map(str, run))
    assert kept([clean, f"Then {test}."], [{"test": test, "answer": str(list(run))}]) == [clean]


@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize(
    "item", ["def oldest(boats):\n\t# Return the\n\t# boat 'é' \\times\nnone 🙂 left", "长江最后流入哪一片海？"]
)
def test_a_quote_within_json_is_found(item, levels):
    text = item
    for _ in range(levels):
        text = json.dumps({"code": text})
    clean = r"C:\new \ud800 \u12"
    assert kept([clean, item, f"The call was {text}", "a " * 400_000 + text], [{"prompt": item}]) == [clean]


@pytest.mark.parametrize("is_own_field", [True, False])
def test_text_that_many_items_share_is_no_quote(is_own_field):
    rule = prose(30, 99)
    questions = [f"{'Why' if n else 'When'} {prose(15, n)}" for n in range(10)]
    items = [{"rule": rule, "q": one} if is_own_field else {"q": f"{rule} {one}"} for one in questions]
    clean = [rule, f"{rule} When it rains."]
    assert kept([*clean, *questions], items) == clean


def test_a_repeated_item_and_a_passage_of_a_few_questions_are_still_found():
    items = [{"id": f"try {n}", "q": prose(15, 0)} for n in range(30)]
    items += [{"passage": prose(50, -1 - n // 4), "q": prose(9, 100 + n)} for n in range(40)]
    assert kept([prose(15, 0), prose(50, -1), "clean"], items) == ["clean"]


DAYS = [datetime(2024, 3, day) for day in (4, 5, 16)]


@pytest.mark.parametrize(
    "column",
    [
        pa.array(DAYS, pa.timestamp("ns")),
        pa.array([day.replace(tzinfo=UTC) for day in DAYS], pa.timestamp("ms", "-08:00")),
        [day.date() for day in DAYS],
        ["2024/3/4", "2024/03/05 00:00:00", "2024.3.16"],
        ["2024-03-04T23:59:59.999999999Z", "2024-03-05 09:00+0900", "2024-03-05T00:00:00.000000001"],
        ["March 4, 2024 11:59 PM", "Tue, 05 Mar 2024 00:00:00 GMT", "16/03/2024"],
    ],
)
def test_dates_compare_as_instants(column, tmp_path):
    pyarrow.parquet.write_table(pa.table({"text": list("abc"), "day": column}), tmp_path / "a.parquet")
    wanted = {
        'day <= "2024-03-05"': "ab", 'day == "2024-03-05"': "b", '"2024-03-05 00:00" < day': "c",
        'day in ["2024-03-05T01:00:00.000+01:00"]': "b",
        'day != "2024/03/05"': "ac", '"2024-03" <= day < "2025"': "abc",
    }  # fmt: skip
    assert {where: "".join(wdsbuild.Reader(tmp_path / "a.parquet", where=where)) for where in wanted} == wanted


def test_an_unclear_date_is_refused_and_an_empty_one_is_missing():
    records = [{"text": "a", "day": "03/04/2024"}]
    with pytest.raises(InputError, match=r"day or its month first.*day\[6:10\]"):
        list(wdsbuild.Reader(records, where='day > "2021-06-01"'))
    assert list(wdsbuild.Reader(records, where="day[6:10] >= '2021'")) == ["a"]
    with pytest.raises(InputError, match="no date"):
        list(wdsbuild.Reader([{"text": "a", "day": "last spring"}], where='day > "2021-06-01"'))
    records = [{"text": "a", "day": ""}, {"text": "b", "day": date(2020, 1, 1)}]
    assert list(wdsbuild.Reader(records, where='day < "2021-06-01"')) == ["b"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_floats_and_decimals_are_the_numbers_that_were_written(dtype, tmp_path):
    scores = np.array([0.7, 0.1, 0.9], dtype)
    big = [Decimal(10**20 + n) for n in range(3)]
    table = {"text": list("abc"), "score": scores, "all": pa.FixedSizeListArray.from_arrays(scores, 1), "big": big}
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "a.parquet")
    wanted = {"score >= 0.7": "ac", "score <= 0.1": "b", "score == 0.9": "c", "all[0] == 0.7": "a"}
    wanted[f"big > {10**20}"] = "bc"
    assert {where: "".join(wdsbuild.Reader(tmp_path / "a.parquet", where=where)) for where in wanted} == wanted
