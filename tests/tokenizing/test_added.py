"""Tokens that only the configs declare. The expected ids are those of transformers 5.27."""

import json

import pytest

from tests.tokenizing.samples import GPT2, SMOLLM, SPACED, XLMR, edited, files_of, load, save
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import Error

CONFIG = "tokenizer_config.json"
ENGINES = ["tokenizers", "gigatoken"]


def declaring(name, decoder, **config):
    return edited(name, CONFIG, added_tokens_decoder=decoder, **config)


def opened(files, folder, **options):
    if options.get("engine") == "gigatoken":
        pytest.importorskip("gigatoken")
    if "<|end|>" in files.get(CONFIG, b"").decode():
        files = files | {"config.json": b"{}"}  # The model's config names the former EOS.
    return Tokenizer(save(files, folder), **options)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("where", ["added_tokens_decoder", "added_tokens.json"])
def test_declared_tokens_are_added(where, engine, tmp_path):
    files = edited(GPT2, CONFIG, eos_token="<|end|>")
    if where == "added_tokens.json":
        files[where] = json.dumps({"<|end|>": 50258, "<tool>": 50257}).encode()
    else:
        decoder = {"50258": {"content": "<|end|>", "special": True}, "50257": {"content": "<tool>"}}
        files = declaring(GPT2, decoder, eos_token="<|end|>")
    tokenizer = opened(files, tmp_path, engine=engine)
    assert tokenizer.vocab_size == 50259 and tokenizer.fingerprint != load(GPT2).fingerprint
    assert tokenizer.encode("a<tool>b").tolist() == [64, 50257, 65, 50258]
    assert tokenizer.decode([50257, 50258]) == "<tool><|end|>"
    assert 50258 not in tokenizer.encode("a<|end|>b")[:-1]
    allowing = opened(files, tmp_path, engine=engine, allow_special=True)
    assert allowing.encode("a<|end|>b").tolist() == [64, 50258, 65, 50258]


def test_a_unigram_model_takes_declared_tokens(tmp_path):
    decoder = {"250002": {"content": "<|end|>", "special": True}, "250003": {"content": "<tool>"}}
    tokenizer = opened(declaring(XLMR, decoder, eos_token="<|end|>"), tmp_path)
    assert tokenizer.encode("a<tool>").tolist() == [0, 10, 250003, 250002]


def test_a_declared_id_only_sets_the_order(tmp_path):
    decoder = {"60000": {"content": "<b>"}, "7": {"content": "<a>"}, "9": {"content": "ello"}}
    tokenizer = opened(declaring(GPT2, decoder), tmp_path, eos="none")
    assert tokenizer.encode("<a><b>Hello").tolist() == [50257, 50258, 39, 11109]


def test_declared_flags_win(tmp_path):
    decoder = {"50256": {"content": "<|endoftext|>", "special": True, "lstrip": True}}
    tokenizer = opened(declaring(GPT2, decoder), tmp_path, eos="none", allow_special=True)
    assert tokenizer.encode("a <|endoftext|>").tolist() == [64, 50256]


def test_a_special_token_stays_special(tmp_path):
    tokenizer = opened(declaring(SPACED, {"4": {"content": "<|im_end|>", "special": False}}), tmp_path)
    assert 4 not in tokenizer.encode("a<|im_end|>") and tokenizer.fingerprint == load(SPACED).fingerprint


def test_the_decoder_rules_out_the_older_file(tmp_path):
    files = declaring(GPT2, {}) | {"added_tokens.json": b'{"<tool>": 50257}'}
    assert opened(files, tmp_path).vocab_size == 50257


def test_tokens_that_change_no_id_keep_the_fingerprint(tmp_path):
    assert load(SMOLLM).fingerprint == "8dba72b831c8e46ae07f68e1b91c7577"
    repeats = [
        files_of(GPT2) | {"added_tokens.json": b'{"<|endoftext|>": 50256}'},
        declaring(GPT2, {"50256": {"content": "<|endoftext|>", "special": True, "normalized": True}}),
        declaring(GPT2, {"50256": {"content": "<|endoftext|>", "special": True, "normalized": False}}),
    ]
    assert {opened(files, tmp_path).fingerprint for files in repeats} == {"965e333cf8a867388932b1111a1998d9"}


@pytest.mark.parametrize("decoder", [[], {"x": {"content": "a"}}, {"400": "a"}, {"400": {}}, {"400": {"content": 1}}])
def test_a_faulty_declaration_is_named(decoder, tmp_path):
    with pytest.raises(Error, match=r"added_tokens_decoder in tokenizer_config\.json .* is faulty"):
        opened(declaring(SPACED, decoder), tmp_path)
