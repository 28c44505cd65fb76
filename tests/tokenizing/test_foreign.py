"""Files that are given as a tokenizer, and are something else."""

import base64
import gzip
import re
import struct
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from tests.servers import http_server
from tests.tokenizing.samples import SPACED, files_of, save
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import Error

GOOD = files_of(SPACED)["tokenizer.json"]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"ab" * 32 + b"\nsize 1355256\n"
PAGE = b"<!DOCTYPE html>\n<html><body>404</body></html>"
TIKTOKEN = b"".join(base64.b64encode(bytes([byte])) + b" %d\n" % byte for byte in range(256))
SENTENCEPIECE = b"".join(
    struct.pack(f"<4B{len(piece)}sBf2B", 10, len(piece) + 9, 10, len(piece), piece, 21, 0, 24, 3)
    for piece in (b"<unk>", b"<s>", b"</s>")
)
MODELS = [(SENTENCEPIECE, "a SentencePiece model", "cp FILE"), (TIKTOKEN, "a tiktoken file", "TikTokenConverter")]


def refusal(name):
    with pytest.raises(Error) as caught:
        Tokenizer(name)
    return str(caught.value)


def recipe_named_in(message):
    """The section of the docs that a refusal points to."""
    page, heading = re.search(r'(docs/\S+) says under "(.+?)"', message).groups()
    return (Path(__file__).parents[2] / page).read_text().split(f"\n### {heading}\n")[1].split("\n#")[0]


CAUSES = {
    "Git LFS pointer": POINTER,
    "HTML": PAGE,
    "gzip data. Unpack": gzip.compress(GOOD),
    "empty": b"\n",
    "cut short": GOOD[:1000],
    "UTF-16": GOOD.decode().encode("utf-16"),
    "vocab.json": b'{"a": 0, "model": 1}',
    "merges.txt": b"#version: 0.2\na b\n",
    "vocab.txt": b"[PAD]\n[UNK]\nthe\n",
    "configs": files_of(SPACED)["tokenizer_config.json"],
    "tekken.json": b'{"config": {}, "vocab": []}',
    "Invalid username": b'{"error": "Invalid username or password."}',
    "starts with 'Entry not found'": b"Entry not found",
    "GGUF": b"GGUF\3\0\0\0",
    "binary": b"\x10\0\0\0\0\0\0\0{}",
    "a SentencePiece model": SENTENCEPIECE,
    "a tiktoken file": TIKTOKEN,
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_real_cause_is_named(cause, tmp_path_factory):
    folder = save({"tokenizer.json": CAUSES[cause], "other": CAUSES[cause]}, tmp_path_factory.mktemp("tok"))
    assert cause in refusal(folder) and cause in refusal(folder / "other")


@pytest.mark.parametrize("file", ["tokenizer_config.json", "config.json", "added_tokens.json"])
@pytest.mark.parametrize("cause", ["Git LFS pointer", "HTML", "empty"])
def test_the_real_cause_is_named_for_a_config(file, cause, tmp_path_factory):
    message = refusal(save(files_of(SPACED) | {file: CAUSES[cause]}, tmp_path_factory.mktemp("tok")))
    assert message.startswith(file) and cause in message


@pytest.mark.parametrize(("content", "kind", "command"), MODELS, ids=["sentencepiece", "tiktoken"])
def test_a_model_file_is_pointed_to_its_recipe_wherever_it_is_met(content, kind, command, tmp_path, monkeypatch):
    folder = save({"tokenizer.model": content}, tmp_path / "it's here")
    file = str(folder / "tokenizer.model")
    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename="tokenizer.model")])
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: listing)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: file)
    with http_server(folder) as server:
        for name in (file, folder, "some/model", server.url, f"{server.url}/tokenizer.model"):
            message = refusal(name)
            assert kind in message and command in recipe_named_in(message)


def test_configs_beside_a_sentencepiece_model_take_part_in_converting_it(tmp_path):
    message = refusal(save({"spiece.model": SENTENCEPIECE, "config.json": b"{}"}, tmp_path))
    assert "AutoTokenizer" in recipe_named_in(message)


def test_a_model_file_that_was_never_pulled(tmp_path):
    assert "git lfs pull" in refusal(save({"tokenizer.model": POINTER}, tmp_path))
