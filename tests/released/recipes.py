"""Calls whose results release 1.0 recorded in tests/data/release-1.0. They use only the public interface.

`python recipes.py FOLDER` records what the installed release gives. Never record over an older one.
"""

import json
import random
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import wdsbuild

WORDS = ["the", "ferry", "leaves", "at", "dawn", "Grüße", "世界", "🙂", "\n", "1234", "<|endoftext|>", "packed."]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = {"template": "Q: {question}\nA: ", "completion": "{response}"}
GIVEN = {"inputs": None, "split": {"train": ["a.jsonl", "b.jsonl"], "validation": "b.jsonl", "test": "c.jsonl"}}
MIX = {"inputs": None, "mix": {"a.jsonl": 3, "b.jsonl": 1}}

RECIPES = {
    "plain": {},
    "seeded": {"seed": 7, "split_seed": 7, "validation_frac": 0.3},
    "gpt2": {"tokenizer": "openai-community/gpt2", "seq_len": 32},
    "boundaries": {"boundaries": True, "remainder": "pad"},
    "best-fit": {"pack": "best-fit"},
    "no-wrap": {"pack": "no-wrap", "dedup": True},
    "no-wrap-padded": {"pack": "no-wrap", "remainder": "pad"},
    "pad": {"pack": "pad", "pad_side": "left", "dedup": True},
    "pad-dropping": {"pack": "pad", "too_long": "drop"},
    "unpacked": {"pack": "none", "boundaries": True, "max_size": "100kB", "shuffle": True},
    "pth": {"format": "pth", "compression": "none", "max_count": 50, "prefix": "p"},
    "shuffle": {"shuffle": True, "seed": 3, "split_seed": 3, "shards": 3, "subset": "small=train:20"},
    "dedup": {"dedup": True, "seed": 5, "split_seed": 5},
    "dedup-given": GIVEN | {"dedup": True, "raw": "test"},
    "limits": {"limit": {"train": 50, "validation": 9}, "min_chars": 30, "dedup": True},
    "limits-given": GIVEN | {"limit": ["25", "test=30"]},
    "max-tokens": {"max_tokens": 3000},
    "mix": MIX,
    "mix-repeated": MIX | {"max_tokens": 60_000, "max_epochs": 4, "shuffle": True, "dedup": True},
    "mix-best-fit": MIX | {"pack": "best-fit", "max_tokens": 5000},
    "text": {"tokenizer": "none", "seq_len": None},
    "text-joined": {"tokenizer": "none", "seq_len": None, "concat_text": 50, "eos": "\n\n"},
    "template": {"inputs": "questions.jsonl", "seq_len": 128, "dedup": True, "pack": "best-fit"} | QUESTION,
    "template-cut": {"inputs": "questions.jsonl", "pack": "pad"} | QUESTION,
    "template-concat": {"inputs": "questions.jsonl", "pack": "concat"} | QUESTION,
    "template-all": {"inputs": "questions.jsonl", "template": "{system_prompt} {question}", "system_prompt": "Hi."},
    "chat": {"inputs": "chats.jsonl", "chat": True, "tokenizer": SMOL, "seq_len": 160, "pack": "best-fit"},
    "chat-last": {"inputs": "chats.jsonl", "chat": True, "tokenizer": SMOL, "pack": "none", "train_on": "last"},
}

LOADERS = {
    "shuffled": {"batch_size": 4, "seed": 11, "fields": ["labels", "position_ids", "segment_ids"]},
    "second-rank": {"batch_size": 3, "rank": 1, "world_size": 2, "shift": True},
    "in-order": {"batch_size": 7, "shuffle": False, "pad_last": True, "fields": ["attention_mask"]},
}

FINISHED = ["a.jsonl", "b.jsonl", "--tokenizer", "bytes", "--seq-len", "64", "--shuffle", "--dedup", "--limit", "40"]
"""The arguments that built the folder `finished`."""


def write_inputs(folder):
    rng = random.Random(0)

    def text():
        return " ".join(WORDS[int(rng.random() * len(WORDS))] for _ in range(1 + int(rng.random() ** 3 * 60)))

    def save(name, records):
        Path(folder, name).write_text("".join(json.dumps(record) + "\n" for record in records))

    texts = [text() for _ in range(300)]
    save("a.jsonl", [{"text": text} for text in [*texts[:200], "", None, *texts[:200:9]]])
    save("b.jsonl", [{"text": text} for text in texts[180:260]])
    save("c.jsonl", [{"text": text, "n": 1} for text in texts[250:]])
    save("questions.jsonl", [{"question": text, "response": text[:20]} for text in texts])
    turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    save("chats.jsonl", [{"messages": turns[at : at + (1, 2, 4)[at % 3]]} for at in range(0, 296, 4)])


def build(name, out):
    """Build a recipe from the inputs in the working folder."""
    defaults = {"inputs": ["a.jsonl", "b.jsonl"], "tokenizer": "bytes", "seq_len": 64, "workers": 1, "quiet": True}
    return wdsbuild.build(out=out, **defaults | RECIPES[name])


def content(manifest):
    """What must stay as it is: the shards' content, and the accounts."""
    splits = {
        name: {
            "shards": {shard["name"]: shard["content_xxh3"] for shard in split["shards"]},
            **{key: split[key] for key in ("samples", "documents", "tokens", "layout", "block_samples")},
        }
        for name, split in manifest["splits"].items()
    }
    ledger = {key: manifest["ledger"][key] for key in ("documents", "tokens", "length_histogram")}
    return {"splits": splits, "ledger": ledger, "sources": manifest["sources"]}


def batches_after(loader):
    """A digest of each batch in the rest of this epoch, and in the next."""
    import xxhash

    batches = [batch for _ in range(2) for batch in loader]
    as_text = (json.dumps({name: array.tolist() for name, array in batch.items()}) for batch in batches)
    return [xxhash.xxh32_hexdigest(text.encode()) for text in as_text]


def record(folder):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_inputs(scratch)
        recorded = {"content": {name: content(build(name, name)) for name in RECIPES}, "loaders": {}}
        for name, arguments in LOADERS.items():
            loader = wdsbuild.Loader("shuffle", **arguments)
            loader.set_epoch(1)
            for _ in zip(range(20), loader):
                pass
            recorded["loaders"][name] = {"state": loader.state_dict(), "batches": batches_after(loader)}
        finished = ["build", *FINISHED, "--out", folder / "finished", "--url-prefix", "finished"]
        subprocess.run([sys.executable, "-m", "wdsbuild", *finished], check=True)
    for name, entries in recorded.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1])
