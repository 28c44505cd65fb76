"""Whole builds that would train the wrong thing are refused, and the remedy that each names goes on."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wdsbuild
from tests.corpora import build, rows, save
from tests.encoders.templates import assistant, user
from tests.tokenizing import samples
from wdsbuild.errors import InputError, UsageError
from wdsbuild.read import remarks

TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
END = "<|endoftext|>"
PLAIN = {"pack": "none", "validation_frac": 0}
decode = wdsbuild.Tokenizer("bytes").decode


@pytest.fixture
def chat(tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    return {"chat": True, "chat_template": str(tmp_path / "chat.jinja"), "validation_frac": 0}


def trained_in(out):
    return [decode(row["input_ids"][row["loss_mask"] > 0]) for row in wdsbuild.Dataset(out)]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("key", "bad", "good"), [("label", False, True), ("KTO_tag", 0, 1), ("thumbs_up", False, True)]
)
def test_a_bad_label_under_a_template(tmp_path, suffix, key, bad, good):
    records = [{"q": "Q", "a": "no", key: bad}, {"q": "Q", "a": "yes", key: good}]
    save(tmp_path / "a.jsonl", records)
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    file = tmp_path / f"a.{suffix}"
    options = {"template": "{q}", "completion": "{a}", **PLAIN}
    with pytest.raises(InputError, match=f"--where '{key} == true'"):
        build(file, tmp_path / "out", **options)
    build(file, tmp_path / "out", **options, where=f"{key} == true")
    assert trained_in(tmp_path / "out") == ["yes" + END]
    build(file, tmp_path / "both", **options, where=f"{key} is defined")
    assert len(trained_in(tmp_path / "both")) == 2


def test_without_a_completion_only_false_is_a_bad_label(tmp_path):
    with pytest.raises(InputError, match="--where"):
        build(iter([{"q": "Q", "a": "A", "label": False}]), tmp_path / "out", template="{q} {a}", **PLAIN)
    build(iter([{"q": "Q", "a": "A", "label": 0}]), tmp_path / "class", template="{q} {a}", **PLAIN)
    assert list(map(decode, rows(tmp_path / "class"))) == ["Q A" + END]


def test_an_empty_completion_is_skipped_and_counted(tmp_path):
    records = [{"q": "Q", "a": " "}, {"q": "Q", "a": "A"}]
    manifest = build(iter(records), tmp_path / "out", template="{q}", completion="={a}", **PLAIN)
    assert trained_in(tmp_path / "out") == ["=A" + END]
    assert manifest["ledger"]["documents"]["skipped"] == {"empty_answer": 1}


@pytest.mark.parametrize(
    ("remedy", "answers"),
    [
        ({"where": "not images"}, "AB"),
        ({"on_error": "skip"}, "AB"),
        ({"transform": lambda record: record | {"images": None}}, "ABC"),
    ],
)
def test_records_with_images(tmp_path, chat, remedy, answers):
    more = {"A": {}, "B": {"images": []}, "C": {"images": ["cat.jpg"]}}
    file = save(tmp_path / "a.jsonl", [{"messages": [user(), assistant(name)], **own} for name, own in more.items()])
    with pytest.raises(InputError, match=r"line 3.*--where 'not images'.*--transform.*--on-error skip"):
        build(file, tmp_path / "refused", **chat)
    build(file, tmp_path / "out", **chat, pack="none", **remedy)
    assert trained_in(tmp_path / "out") == [answer + END for answer in answers]


def test_a_mistyped_role_is_mended_by_a_transform(tmp_path, chat):
    def mend(record):
        return {"messages": [one | {"role": one["role"].replace("asis", "assis")} for one in record["messages"]]}

    file = save(tmp_path / "a.jsonl", [{"messages": [user(), {"role": "asistant", "content": "A"}]}])
    with pytest.raises(InputError, match=r"'asistant'.*--transform"):
        build(file, tmp_path / "refused", **chat)
    build(file, tmp_path / "out", **chat, pack="none", transform=mend)
    assert trained_in(tmp_path / "out") == ["A" + END]


@pytest.mark.parametrize(("field", "prompt"), [({"instruction": "prompt"}, f"u:Q{END}a:"), ({}, "Q")])
def test_a_pair_of_text_is_plain_unless_it_is_told_to_be_chat(tmp_path, chat, field, prompt):
    sides = [("A", "B"), ("A", "A"), ("", "B")]
    file = save(tmp_path / "a.jsonl", [{"prompt": "Q", "chosen": one, "rejected": other} for one, other in sides])
    manifest = build(file, tmp_path / "out", **chat, preference=True, field=field)
    counts = manifest["ledger"].get("remarks", {})
    assert any("--field instruction=prompt" in note for note in remarks.summary_lines(counts)) == (not field)
    assert not list(remarks.warning_lines(counts))
    [pair] = wdsbuild.Dataset(tmp_path / "out")
    assert [decode(pair[f"{side}_ids"]) for side in ("prompt", "chosen", "rejected")] == [prompt, "A" + END, "B" + END]
    assert manifest["ledger"]["documents"]["skipped"] == {"equal_sides": 1, "empty_answer": 1}


@pytest.fixture
def disputed(tmp_path):
    return samples.save(samples.edited(samples.SPACED, "config.json", eos_token_id=4), tmp_path / "tokenizer")


def test_every_way_in_refuses_a_doubtful_eos(tmp_path, disputed):
    file = save(tmp_path / "a.jsonl", ["a"])
    ways = [
        lambda **eos: wdsbuild.Tokenizer(disputed, **eos).encode("a"),
        lambda **eos: next(iter(wdsbuild.stream(file, disputed, seq_len=3, **eos))),
        lambda **eos: build(file, tmp_path / "out", tokenizer=disputed, **PLAIN, **eos) and rows(tmp_path / "out")[0],
    ]
    for way in ways:
        with pytest.raises(UsageError, match="disagree on EOS"):
            way()
        with pytest.raises(UsageError, match="For the id 2, pass --eos '</s>'"):
            way(eos="2")
        assert way(eos="</s>")[-1] == 2


@pytest.mark.parametrize("eos", [{}, {"eos": "2"}])
def test_a_store_keeps_the_doubtful_eos_that_it_was_made_with(tmp_path, disputed, monkeypatch, eos):
    with monkeypatch.context() as patch:  # As release 1.0 made it.
        patch.setattr("wdsbuild.encode.tokenizing.advice.refuse_doubtful_ends", lambda *_: None)
        wdsbuild.tokenize(iter(["a"]), tmp_path / "store", tokenizer=disputed, quiet=True, **eos)
    build(tmp_path / "store", tmp_path / "out", tokenizer=disputed, **PLAIN)
    assert wdsbuild.Tokenizer(disputed, eos="none").decode(rows(tmp_path / "out")[0][-1:]) == eos.get("eos", "</s>")


def test_a_store_of_chat_settles_no_eos_for_the_text_beside_it(tmp_path, disputed, chat):
    del chat["validation_frac"]
    wdsbuild.tokenize(iter([[user(), assistant()]]), tmp_path / "store", tokenizer=disputed, quiet=True, **chat)
    text = {"input": save(tmp_path / "a.jsonl", ["a"]), "weight": 1, "chat": False}
    with pytest.raises(UsageError, match="disagree on EOS"):
        build(None, tmp_path / "out", mix=[{"input": tmp_path / "store", "weight": 1}, text], tokenizer=disputed)


def test_the_faults_that_a_released_store_remarks_on_are_warned_of():
    counts = {"notice: empty answer": 2, "left out: reasoning": 1, remarks.EARLIER_REASONING: 3, "unused field: a": 1}
    earlier, faults = remarks.warning_lines(counts)
    assert earlier.startswith("3 of the examples lack the reasoning")
    assert "notice: empty answer (2 examples), left out: reasoning (1 example). Run `wdsbuild tokenize" in faults
