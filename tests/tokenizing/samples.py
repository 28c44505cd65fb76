"""Real tokenizers, small ones made here, and the plain use of the library that they are compared with."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import tokenizers

from wdsbuild.encode.tokenizing.files import read_files
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import StorageError

GPT2, PYTHIA = "openai-community/gpt2", "EleutherAI/pythia-70m"
XLMR, MINILM = "FacebookAI/xlm-roberta-base", "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPACED = "spaced"
"""A small BPE in the style of SentencePiece: spaces are ▁, one is put before the text, and bytes are the fallback."""


@functools.cache
def files_of(name: str) -> dict[str, bytes]:
    if name == SPACED:
        return _spaced()
    try:
        return read_files(name)
    except StorageError as error:
        pytest.skip(str(error))


@functools.cache
def load(name: str, **options: Any) -> Tokenizer:
    return Tokenizer.from_files(name, files_of(name), **{"engine": "tokenizers"} | options)


def bare(name: str, **options: Any) -> Tokenizer:
    return load(name, bos="none", eos="none", **options)


@functools.cache
def library(name: str) -> Callable[[str], list[int]]:
    """Ids straight from `tokenizers`, with special-token strings as tokens."""
    definition = json.loads(files_of(name)["tokenizer.json"]) | {"truncation": None, "padding": None}
    loaded = tokenizers.Tokenizer.from_str(json.dumps(definition))
    loaded = loaded.compile() if hasattr(loaded, "compile") else loaded
    return lambda text: loaded.encode(text, add_special_tokens=False).ids


def edited(name: str, file: str = "tokenizer.json", **changes: Any) -> dict[str, bytes]:
    files = files_of(name)
    return files | {file: json.dumps(json.loads(files.get(file, b"{}")) | changes).encode()}


def save(files: dict[str, bytes], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def added(id: int, content: str, **flags: bool) -> dict[str, Any]:
    unset = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": id, "content": content} | unset | flags


def _spaced() -> dict[str, bytes]:
    special = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    letters = ["▁", *map(chr, range(33, 127))]
    merges = [["▁", "▁"], *(["▁", letter] for letter in "abHSQT["), ["e", "r"], ["▁S", "a"], ["m", "e"]]
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *letters, *map("".join, merges)]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    undo = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]
    vocab = {token: id for id, token in enumerate(tokens)}
    definition = {
        "version": "1.0",
        "added_tokens": [added(id, token, special=True) for id, token in enumerate(special)],
        "pre_tokenizer": spaces,
        "decoder": {"type": "Sequence", "decoders": undo},
        "model": {"type": "BPE", "unk_token": "<unk>", "byte_fallback": True, "vocab": vocab, "merges": merges},
    }
    config = {"bos_token": "<s>", "eos_token": {"content": "</s>", "__type": "AddedToken"}, "add_bos_token": True}
    return {"tokenizer.json": json.dumps(definition).encode(), "tokenizer_config.json": json.dumps(config).encode()}


def llama(flags: dict[str, bool], **config: Any) -> dict[str, bytes]:
    """SPACED as early Llama files have it, where a normalizer marks the spaces. Its added tokens get `flags`."""
    spaces = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    tokens = [token | flags for token in json.loads(files_of(SPACED)["tokenizer.json"])["added_tokens"]]
    normalizer = {"type": "Sequence", "normalizers": spaces}
    files = edited(SPACED, added_tokens=tokens, normalizer=normalizer, pre_tokenizer=None)
    template = (
        "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}"
        "{{ eos_token if m.role == 'assistant' }}{% endfor %}{{ '[assistant]' if add_generation_prompt }}"
    )
    config = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True, "chat_template": template} | config
    return files | {"tokenizer_config.json": json.dumps(config).encode()}
