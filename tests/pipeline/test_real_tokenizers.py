"""Whole builds with real tokenizers. These run on both APIs of `tokenizers`."""

import json

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import wdsbuild
from tests import reference
from tests.corpora import assert_balanced, build, digests, rows, save, stock_samples

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def stock_encoder(name):
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):
        plain = {"add_special_tokens": False, "encode_special_tokens": True, "padding": None, "truncation": None}
        compiled = tokenizer.compile()
        return lambda text: compiled.encode(text, **plain).ids
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    ("name", "options", "bos", "eos", "dtype"),
    [
        ("openai-community/gpt2", {}, [], 50256, np.uint16),
        ("EleutherAI/pythia-70m", {}, [], 0, np.uint16),
        ("FacebookAI/xlm-roberta-base", {}, [0], 2, np.uint32),
        ("sentence-transformers/all-MiniLM-L6-v2", {"eos": "[SEP]"}, [101], 102, np.uint16),
    ],
)
def test_equals_the_reference(tmp_path, documents, out, name, options, bos, eos, dtype):
    # XLM-R's stock encoder turns this string into EOS even when told not to.
    documents = [text.replace("</s>", "") for text in documents]
    build(save(tmp_path / "in.jsonl.zst", documents), out, tokenizer=name, workers=2, **options)
    encode = stock_encoder(name)
    for split, own in reference.route(documents).items():
        contexts = reference.pack([[*bos, *encode(text), eos] for text in own], "concat", 64)
        found = [sample["input_ids.npy"] for sample in stock_samples(out, split)]
        assert [ids.tolist() for ids in found] == reference.columns(contexts)["input_ids.npy"]
        assert found[0].dtype == dtype


def test_both_engines_give_the_same_bytes(corpus, tmp_path):
    pytest.importorskip("gigatoken")
    for engine in ("tokenizers", "gigatoken"):
        assert build(corpus, tmp_path / engine, tokenizer="gpt2", engine=engine)["tokenizer"]["engine"].startswith(
            engine
        )
    assert digests(tmp_path / "tokenizers") == digests(tmp_path / "gigatoken")


def test_a_resume_keeps_its_engine(corpus, out, monkeypatch):
    pytest.importorskip("gigatoken")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wdsbuild.pipeline.build.write", lambda *_: 1 / 0)
        build(corpus, out, tokenizer="gpt2", engine="tokenizers")
    with pytest.raises(wdsbuild.Error, match="the engine was tokenizers"):
        build(corpus, out, tokenizer="gpt2", engine="gigatoken")
    assert build(corpus, out, tokenizer="openai-community/gpt2")["tokenizer"]["engine"].startswith("tokenizers")


def test_a_dataset_decodes_itself(corpus, documents, out):
    build(corpus, out, tokenizer="gpt2", pack="none", validation_frac=0)
    tokenizer = wdsbuild.Tokenizer(out / "tokenizer")
    assert [tokenizer.decode(ids[:-1]) for ids in rows(out)] == documents


def conversation(number, answer):
    return {"messages": [{"role": "user", "content": f"Question {number}?"}, {"role": "assistant", "content": answer}]}


def trained_texts(out, split="train"):
    """What each document of each sample trains."""
    tokenizer = wdsbuild.Tokenizer(out / "tokenizer")
    columns = (rows(out, split, f"{name}.npy") for name in ("input_ids", "segment_ids", "loss_mask"))
    return [
        tokenizer.decode([id for id, segment, mask in zip(*sample) if segment == number and mask])
        for sample in zip(*columns)
        for number in range(1, max(sample[1]) + 1)
    ]


def test_chat_keeps_conversations_whole_and_counts_the_rest(tmp_path):
    records = [conversation(number, f"Answer {number}.") for number in range(30)]
    records += [conversation(0, "long " * 200), {"messages": [{"role": "user", "content": "Anyone?"}]}]
    corpus, options = save(tmp_path / "chats.jsonl", records), {"chat": True, "tokenizer": SMOL, "seq_len": 128}
    manifest = build(corpus, tmp_path / "drop", validation_frac=0, **options)
    assert sorted(trained_texts(tmp_path / "drop")) == sorted(f"Answer {number}.<|im_end|>" for number in range(30))
    assert manifest["ledger"]["documents"]["skipped"] == {"too_long": 1, "nothing_to_train": 1}
    assert manifest["splits"]["train"]["samples"] == 30
    assert_balanced(manifest)
    build(corpus, tmp_path / "workers", validation_frac=0, workers=3, **options)
    assert digests(tmp_path / "workers") == digests(tmp_path / "drop")

    manifest = build(corpus, tmp_path / "cut", validation_frac=0, too_long="truncate", **options)
    assert (manifest["ledger"]["documents"]["truncated"], manifest["ledger"]["documents"]["kept"]) == (1, 31)
    with pytest.raises(wdsbuild.Error, match="nothing to train on"):
        build(corpus, tmp_path / "none", validation_frac=0, too_long="truncate", **options | {"seq_len": 8})


def test_templates_left_padded_beside_a_raw_split(tmp_path, out):
    records = [{"question": f"{number} + {{1}}?", "response": str(number + 1)} for number in range(20)]
    split = {"train": records[:12], "validation": records[12:16], "test": records[10:]}
    manifest = build(
        None,
        out,
        split={name: save(tmp_path / f"{name}.jsonl", own) for name, own in split.items()},
        tokenizer="gpt2",
        template="{system_prompt}\n\nQ: {question}\nA:\n",
        completion="{response}",
        system_prompt="Add.",
        pack="pad",
        pad_side="left",
        limit=["validation=3"],
        raw="test",
        dedup=True,
    )
    assert trained_texts(out) == [f"{number + 1}<|endoftext|>" for number in range(10)]
    assert manifest["ledger"]["documents"]["skipped"] == {"in_other_split": 5}
    assert all(segments[0] == 0 and segments[-1] == 1 for segments in rows(out, member="segment_ids.npy"))
    assert [json.loads(row) for row in rows(out, "test", "json")] == [*records[10:12], *records[15:]]
