"""Whole builds of conversations: pairs, split turns, remarks, and chat beside plain text."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

import wdsbuild
from tests.corpora import build, digests, run, save, shard_paths, texts
from tests.encoders.templates import assistant, call, user
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.errors import Error, InputError, UsageError
from wdsbuild.rows import PAIR_COLUMNS, split_pair
from wdsbuild.store import work_units

TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{{ m.tool_calls | map(attribute='function') | list | tojson if m.tool_calls }}{{ eos_token }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
END = "<|endoftext|>"
decode = wdsbuild.Tokenizer("bytes").decode


@pytest.fixture
def chat(tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    return {"chat": True, "chat_template": str(tmp_path / "chat.jinja")}


def samples_in(out, split="train"):
    dataset = OpenDataset.at(out)
    stored = dataset.split(split)
    blocks = (
        rows for shard in range(len(stored.shards)) for rows in dataset.manifest.container.read_shard(stored, shard)
    )
    return [rows.row(row) for rows in blocks for row in range(len(rows))]


def trained_in(out, split="train"):
    return [decode(row["input_ids"][row["loss_mask"] > 0]) for row in samples_in(out, split)]


def pairs_in(out, split="train"):
    return [tuple(map(decode, split_pair(row).values())) for row in samples_in(out, split)]


def test_every_layout_gives_the_same_pair(tmp_path, chat):
    sides = {"chosen": [assistant("good")], "rejected": [assistant("bad")]}
    whole = {side: [user(), *answer] for side, answer in sides.items()}
    records = [
        {"prompt": [user()], **sides},
        whole,
        {"prompt": "Q", **whole},
        {name: json.dumps(value) for name, value in whole.items()},
        {
            "conversations": [{"from": "human", "value": "Q"}],
            **{side: {"from": "gpt", "value": one["content"]} for side, (one,) in sides.items()},
        },
        {"instruction": "Q", "chosen": "good", "rejected": "bad"},
        {"prompt": "Q", "messages": whole["chosen"], **whole},
        {"messages": whole["chosen"], **whole},
        {"messages": whole["chosen"], "rejected_response": "bad"},
        {"messages": whole["chosen"], "rejected_messages": whole["rejected"]},
        {
            "input": {"messages": [user()]},
            "preferred_output": sides["chosen"],
            "non_preferred_output": sides["rejected"],
        },
        {name: repr(value) for name, value in {"prompt": [user()], **sides}.items()},
    ]
    build(iter(records), tmp_path / "out", **chat, preference=True, validation_frac=0)
    assert pairs_in(tmp_path / "out") == [(f"u:Q{END}a:", "good" + END, "bad" + END)] * len(records)


def test_pairs_of_plain_text_need_no_template(tmp_path):
    records = [
        {"prompt": "It is", "chosen": " blue" + END, "rejected": " red"},
        {"chosen": "It is blue", "rejected": "It is red"},
    ]
    build(iter(records), tmp_path / "out", chat=True, preference=True, validation_frac=0)
    assert pairs_in(tmp_path / "out") == [("It is", " blue" + END, " red" + END)] * 2


def long_pairs(lengths):
    return [
        {"prompt": [user(str(n % 40))], "chosen": "c" * one, "rejected": "r" * other}
        for n, (one, other) in enumerate(lengths)
    ]


@pytest.mark.parametrize("format", ["npy", "arrow", "parquet"])
def test_a_pair_is_kept_whole_if_both_sides_fit(tmp_path, chat, format):
    out = tmp_path / "out"
    records = long_pairs([(57, 57), (58, 1), (1, 58), (1, 2)])
    manifest = build(iter(records), out, **chat, preference=True, format=format, validation_frac=0)
    assert pairs_in(out) == [
        (f"u:{n}{END}a:", records[n]["chosen"] + END, records[n]["rejected"] + END) for n in (0, 3)
    ]
    assert (manifest["ledger"]["documents"]["skipped"], manifest["format_version"]) == ({"too_long": 2}, 2)
    assert manifest["ledger"]["tokens"]["trained"] == 58 + 58 + 2 + 3
    assert wdsbuild.verify(out)["ok"]
    assert f"  chosen | c{END}\nrejected | rr{END}" in run("inspect", out).stdout
    assert run("report", out, "--out", tmp_path / "report.html").returncode == 0
    assert [piece["record"] for piece in wdsbuild.trace(out, [1])] == [3]
    if format == "npy":
        sample = next(iter(webdataset.WebDataset(shard_paths(out), shardshuffle=False).decode()))
        assert tuple(decode(sample[f"{name}.npy"]) for name in PAIR_COLUMNS) == pairs_in(out)[0]


def test_pairs_come_from_a_store_as_from_text_and_a_prompt_stays_in_one_split(tmp_path, chat):
    file = save(tmp_path / "pairs.jsonl", long_pairs((n % 70 + 1, n % 7 + 1) for n in range(300)))
    options = {"shuffle": True, "dedup": True, "limit": 250, "validation_frac": 0.3}
    build(file, tmp_path / "direct", **chat, preference=True, **options)
    wdsbuild.tokenize(file, tmp_path / "store", **chat, preference=True, tokenizer="bytes", quiet=True)
    build(tmp_path / "store", tmp_path / "stored", **options)
    assert digests(tmp_path / "stored") == digests(tmp_path / "direct")
    train, validation = (
        {pair[0] for pair in pairs_in(tmp_path / "stored", split)} for split in ("train", "validation")
    )
    assert train and validation and not train & validation


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preference": True, "chat": False, "chat_template": None}, "--preference needs --chat"),
        ({"preference": True, "format": "mds"}, "holds no pairs"),
        ({"preference": True, "pack": "best-fit"}, "a sample is one pair"),
        ({"preference": True, "too_long": "truncate"}, "never cut"),
        ({"split_turns": True, "train_on": "all"}, "Leave --train-on all out"),
        ({"split_turns": True, "near_dedup": True}, "near-copies of each other"),
        ({"field": "answr=x"}, "NAME is one of messages"),
        ({"field": "chosen=x"}, "needs --preference"),
        ({"template_var": "a={"}, "NAME=JSON"),
        ({"template_var": "messages=1"}, "other than messages"),
    ],
)
def test_options_that_cannot_hold_are_refused(tmp_path, chat, options, message):
    with pytest.raises(UsageError, match=message):
        build(iter([{"messages": [user(), assistant()]}]), tmp_path / "out", **chat | options)


def test_variables_are_read_as_people_type_them(tmp_path, chat):
    given = ["a=false", "b=False", "c=high", 'd="1"', "e=[1]"]
    (tmp_path / "chat.jinja").write_text("{{ [a, b, c, d, e] }}" + TEMPLATE)
    manifest = build(iter([[user(), assistant()]]), tmp_path / "out", **chat, template_var=given, validation_frac=0)
    assert manifest["recipe"]["template_var"] == {"a": False, "b": False, "c": "high", "d": "1", "e": [1]}


def test_split_turns_keep_their_record_and_its_split(tmp_path, chat, monkeypatch):
    monkeypatch.setattr(work_units, "UNIT_BYTES", 1)
    monkeypatch.setattr("wdsbuild.read.cut.CHUNK_BYTES", 2000)
    records = [
        {"id": n, "messages": [turn for k in range(n % 4) for turn in (user(), assistant(f"{n}.{k}"))]}
        for n in range(200)
    ]
    out = tmp_path / "out"
    file = save(tmp_path / "chats.jsonl", records)
    build(file, out, **chat, split_turns=True, pack="none", validation_frac=0.3, id_key="id")
    answers = {
        split: [text.removesuffix(END).split(".") for text in trained_in(out, split)]
        for split in ("train", "validation")
    }
    assert sorted((int(n), int(k)) for own in answers.values() for n, k in own) == [
        (n, k) for n in range(200) for k in range(n % 4)
    ]
    assert not {n for n, _ in answers["train"]} & {n for n, _ in answers["validation"]}
    pieces = wdsbuild.trace(out, range(len(answers["train"])))
    assert [(piece["record"], piece["id"]) for piece in pieces] == [(int(n), n) for n, _ in answers["train"]]


def test_an_examples_first_token_is_no_target(tmp_path, chat):
    options = {"train_on": "all", "pack": "best-fit", "validation_frac": 0}
    build(iter([[user(), assistant()]] * 3), tmp_path / "out", **chat, **options)
    (row,) = samples_in(tmp_path / "out")
    assert np.flatnonzero(row["loss_mask"][:24] == 0).tolist() == [0, 8, 16]


def test_nulls_that_arrow_adds_are_not_trained_and_those_of_json_are(tmp_path, chat):
    def record(key, **more):
        tool = {
            "name": "f",
            "parameters": {"properties": {key: {"type": "string", **more}, "both": {"type": "string", **more}}},
        }
        return {"tools": [tool], "messages": [user(), assistant("", tool_calls=[call(**{key: {key: 1}})])]}

    records = [record("a", default="x"), record("b")]
    pq.write_table(pa.Table.from_struct_array(pa.array(records)), tmp_path / "in.parquet")
    options = {**chat, "pack": "none", "validation_frac": 0, "train_on": "all"}
    build(tmp_path / "in.parquet", tmp_path / "arrow", **options)
    assert [
        ("null" in text, json.dumps({key: {key: 1}}) in text) for key, text in zip("ab", trained_in(tmp_path / "arrow"))
    ] == [(False, True)] * 2
    build(iter([[user(), assistant("", tool_calls=[call(a=None)])]]), tmp_path / "json", **options)
    assert '{"a": null}' in trained_in(tmp_path / "json")[0]


@pytest.mark.parametrize("good", ["true", "True", "1"])
def test_the_advice_on_labels_works_for_csv(tmp_path, chat, good):
    bad = {"true": "false", "True": "False", "1": "0"}[good]
    (tmp_path / "kto.csv").write_text(f"prompt,completion,label\nQ,no,{bad}\nQ,yes,{good}\n")
    with pytest.raises(InputError, match="--where 'label == true'"):
        build(tmp_path / "kto.csv", tmp_path / "out", **chat)
    build(tmp_path / "kto.csv", tmp_path / "out", **chat, where="label == true", validation_frac=0)
    assert trained_in(tmp_path / "out") == ["yes" + END]


def test_the_summary_tells_of_unused_fields_and_masked_answers(tmp_path, chat):
    records = [{"messages": [user(), assistant(""), assistant()], "score\x1b": 1}] * 2
    arguments = ["--chat", "--chat-template", chat["chat_template"], "--tokenizer", "bytes", "--validation-frac", 0]
    done = run("build", save(tmp_path / "in.jsonl", records), "--out", tmp_path / "out", *arguments)
    assert "note: unused fields: score" in done.stdout
    assert "note: masked: an empty answer (2 examples)" in done.stdout
    assert "\x1b" not in done.stdout
    assert "fields=['labels', 'attention_mask']" in done.stdout


def test_a_field_that_no_record_has_is_an_error(tmp_path, chat):
    with pytest.raises(InputError, match=r"has the field 'sys' that --field names \(unused: rules\)"):
        build(iter([{"prompt": "Q", "completion": "A", "rules": "S"}]), tmp_path / "out", **chat, field="system=sys")


def test_chat_mixes_with_text_and_templates_from_files_and_from_stores(tmp_path, chat):
    kinds = {
        "chats": (
            [[user(), assistant("no"), user(), assistant(f"A{n}")] for n in range(60)],
            chat | {"train_on": "last"},
        ),
        "sums": ([{"q": n, "a": f"B{n}"} for n in range(60)], {"template": "{q}?", "completion": "{a}"}),
        "web": (["W" * (30 + n) for n in range(60)], {}),
    }
    tables = []
    stores = {}
    for name, (records, options) in kinds.items():
        file = save(tmp_path / f"{name}.jsonl", records)
        tables.append({"input": file, "weight": 1, **options})
        wdsbuild.tokenize(file, tmp_path / name, tokenizer="bytes", quiet=True, **options)
        stores[tmp_path / name] = 1
    shared = {"validation_frac": 0, "shuffle": True}
    manifest = build(None, tmp_path / "tables", mix=tables, **shared)
    assert manifest["recipe"]["pack"] == "best-fit"
    rows = trained_in(tmp_path / "tables")
    assert {row[0] for row in rows} == {"A", "B", "W"}
    assert not any(mark in row for row in rows for mark in ("no", "?", "Q"))
    assert wdsbuild.verify(tmp_path / "tables")["ok"]

    build(None, tmp_path / "stores", mix=stores, **shared)
    turned_off = [{"input": tables[0]["input"], "weight": 1}, tables[1], tables[2] | {"chat": False}]
    build(None, tmp_path / "turned-off", mix=turned_off, **chat, **shared)
    assert digests(tmp_path / "stores") == digests(tmp_path / "tables")
    assert any("no" in row for row in trained_in(tmp_path / "turned-off"))
    (tmp_path / "chat.jinja").write_text("!" + TEMPLATE)
    with pytest.raises(Error, match="the template changed"):
        build(None, tmp_path / "tables", mix=tables, **shared)


def test_a_sources_chat_cannot_be_cut(tmp_path, chat):
    tables = [{"input": iter(texts(9)), "weight": 1}, {"input": iter([[user(), assistant()]]), "weight": 1, **chat}]
    with pytest.raises(UsageError, match="table 2: --pack concat would cut conversations"):
        build(None, tmp_path / "out", mix=tables, pack="concat")


def test_the_loader_pads_both_sides_of_pairs_alike(tmp_path, chat):
    options = {**chat, "preference": True, "validation_frac": 0}
    build(iter(long_pairs([(1, 3), (2, 1), (1, 1)])), tmp_path / "one", **options)
    first, last = wdsbuild.Loader(tmp_path / "one", batch_size=2, shuffle=False, pad_last=True)
    assert decode(first["chosen_input_ids"][0]) == f"u:0{END}a:c{END * 3}"
    assert first["chosen_labels"][0].tolist() == [-100] * 6 + [ord("c"), 256, -100, -100]
    assert first["rejected_labels"][1].tolist() == [-100] * 6 + [ord("r"), 256, -100, -100]
    assert [first[f"{side}_attention_mask"].sum(axis=1).tolist() for side in ("chosen", "rejected")] == [
        [8, 9],
        [10, 8],
    ]
    assert last["rejected_attention_mask"].sum(axis=1).tolist() == [8, 0]
    assert decode(wdsbuild.Dataset(tmp_path / "one")[0]["rejected_ids"]) == "rrr" + END

    build(iter(long_pairs([(4, 4)])), tmp_path / "two", **options)
    build(iter(texts(9)), tmp_path / "text", pack="none")
    (batch,) = wdsbuild.Loader({tmp_path / "one": 3, tmp_path / "two": 1}, batch_size=4, fields="source")
    assert sorted(batch["source"]) == [0, 0, 0, 1]
    with pytest.raises(UsageError, match="preference pairs"):
        wdsbuild.Loader({tmp_path / "one": 1, tmp_path / "text": 1})


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"input": "Q", "chosen": "The good", "rejected": "The bad"}, "--field instruction=input"),
        ({"query": "Q", "chosen": "good", "rejected": "bad"}, r"no prompt \(found: query"),
        ({"messages": [user(), assistant("good")], "chosen": "good", "rejected": "bad"}, "ends with an answer already"),
        ({"messages": [user()], "rejected": "bad"}, "chosen side has no answer"),
    ],
)
def test_a_pair_whose_prompt_is_in_doubt_is_refused(tmp_path, chat, record, message):
    with pytest.raises(InputError, match=message):
        build(iter([record]), tmp_path / "out", **chat, preference=True)


def test_text_beside_a_store_of_chat_is_told_how_to_be_text(tmp_path, chat):
    wdsbuild.tokenize(iter([[user(), assistant()]]), tmp_path / "store", tokenizer="bytes", quiet=True, **chat)
    with pytest.raises(InputError, match="chat = false"):
        build(None, tmp_path / "out", mix={tmp_path / "store": 1, save(tmp_path / "web.jsonl", texts(9)): 1})
