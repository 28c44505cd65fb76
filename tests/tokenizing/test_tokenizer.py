import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from tests.tokenizing.samples import GPT2, MINILM, PYTHIA, SMOLLM, SPACED, XLMR, edited, files_of, library, load, save
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import Error

# BOS, EOS, padding, size
FACTS = {
    GPT2: (None, 50256, 50256, 50257),
    PYTHIA: (None, 0, 0, 50277),
    XLMR: (0, 2, 1, 250002),
    MINILM: (101, 102, 0, 30522),
    SMOLLM: (None, 2, 2, 49152),
    SPACED: (1, 2, 2, 367),
}
TEXTS = ["Hello, world!", "", "  two  spaces\n\n\tand 12345", "naïve café 你好 😀", "many words " * 200]


def usual(name, **options):
    return load(name, **options | ({"eos": "[SEP]"} if name == MINILM else {}))


@pytest.mark.parametrize("name", FACTS)
def test_ids_are_the_librarys_between_bos_and_eos(name):
    tokenizer, (bos, eos, _, size) = usual(name), FACTS[name]
    assert (tokenizer.bos_id, tokenizer.eos_id, tokenizer.pad_id, tokenizer.vocab_size) == FACTS[name]
    expected = [[*([] if bos is None else [bos]), *library(name)(text), eos] for text in TEXTS]
    ids, lengths = tokenizer.encode_documents(TEXTS)
    assert ids.tolist() == [id for row in expected for id in row]
    assert lengths.tolist() == list(map(len, expected))
    assert ids.dtype == (np.uint32 if size > 65536 else np.uint16)
    assert lengths.dtype == np.int64
    assert [len(part) for part in tokenizer.encode_documents([])] == [0, 0]


@pytest.mark.parametrize("name", FACTS)
def test_special_strings_are_text_unless_allowed(name):
    tokenizer = usual(name)
    eos = tokenizer.decode([tokenizer.eos_id])
    for text in (f"a{eos}b", f"a {eos} b"):
        ids = tokenizer.encode(text)
        assert tokenizer.eos_id not in ids[:-1]
        assert eos.lower() in tokenizer.decode(ids[:-1]).replace(" ", "")
    assert usual(name, allow_special=True).encode(f"a{eos}b").tolist().count(tokenizer.eos_id) == 2


def test_a_word_level_vocabulary_does_not_find_its_special_tokens_in_text():
    model = {"type": "WordLevel", "vocab": {"?": 0, "<eos>": 1, "a": 2, "far": 65536}, "unk_token": "?"}
    special = json.loads(files_of(SPACED)["tokenizer.json"])["added_tokens"][1] | {"content": "<eos>"}
    files = edited(SPACED, model=model, added_tokens=[special], pre_tokenizer={"type": "WhitespaceSplit"})
    tokenizer = Tokenizer.from_files("words", files, bos="none", eos="<eos>")
    assert tokenizer.encode("a <eos> far").tolist() == [2, 0, 65536, 1]


def test_bos_is_never_doubled():
    assert load(SPACED, allow_special=True).encode("<s>a").tolist().count(1) == 1
    assert load(GPT2, bos="A").encode("A b").tolist() == [32, 32, 275, 50256]


@given(st.text())
def test_bytes_round_trip(text):
    tokenizer = Tokenizer("bytes")
    assert tokenizer.encode(text).tolist() == [*text.encode(), 256]
    assert tokenizer.decode(tokenizer.encode(text)) == text + "<|endoftext|>"


def test_bytes_options():
    assert Tokenizer("bytes", bos="\n", eos="none").encode("a").tolist() == [10, 97]
    assert Tokenizer("bytes", allow_special=True).encode("a<|endoftext|>ÿ").tolist() == [97, 256, 195, 191, 256]
    assert (Tokenizer("bytes").vocabulary.files, Tokenizer("bytes").engine) == ({}, "bytes")


def test_a_lone_surrogate_is_replaced():
    for tokenizer in (Tokenizer("bytes"), load(GPT2), load(GPT2, engine="auto")):
        assert tokenizer.encode("a\ud800b").tolist() == tokenizer.encode("a\ufffdb").tolist()


def test_choosing_eos():
    with pytest.raises(Error, match=r"names no EOS.*--eos '\[SEP\]'"):
        load(MINILM)
    with pytest.raises(Error, match=r"--eos '<end>' is not a token.*<\|endoftext\|>"):
        load(GPT2, eos="<end>")
    assert load(GPT2, eos="\n").eos_id == 198
    assert load(MINILM, bos="none", eos="none").encode("hello").tolist() == [7592]
    assert load(GPT2, eos="none").pad_id == 50256


def test_dropout_is_ignored():
    model = json.loads(files_of(SPACED)["tokenizer.json"])["model"] | {"dropout": 0.9}
    tokenizer = Tokenizer.from_files("dropout", edited(SPACED, model=model), engine="tokenizers")
    assert tokenizer.encode("Same answer " * 20).tolist() == load(SPACED).encode("Same answer " * 20).tolist()


@pytest.mark.parametrize("name", FACTS)
def test_the_fingerprint_survives_saving(name, tmp_path):
    expected = usual(name).fingerprint
    folder = save(usual(name).vocabulary.files, tmp_path)
    assert Tokenizer(folder, bos="none", eos="none").fingerprint == expected
    definition = json.loads(files_of(name)["tokenizer.json"]) | {"truncation": {"max_length": 5}}
    file = folder / "tokenizer.json"
    for text in (json.dumps(definition, sort_keys=True), tokenizers.Tokenizer.from_file(str(file)).to_str()):
        file.write_text(text)
        assert Tokenizer(file, eos="none").fingerprint == expected


def test_the_fingerprint_sees_what_changes_ids():
    definition = json.loads(files_of(SPACED)["tokenizer.json"])
    model = definition["model"]
    changes = [
        {},
        {"normalizer": {"type": "Lowercase"}},
        {"pre_tokenizer": definition["pre_tokenizer"] | {"split": True}},
        {"added_tokens": definition["added_tokens"][:-1]},
        {"model": model | {"merges": model["merges"][::-1]}},
        {"model": model | {"vocab": model["vocab"] | {"a": model["vocab"]["b"], "b": model["vocab"]["a"]}}},
    ]
    assert len({Tokenizer.from_files("x", edited(SPACED, **change)).fingerprint for change in changes}) == len(changes)


@pytest.mark.parametrize("name", [GPT2, XLMR, SPACED])
def test_a_file_that_the_installed_library_saved_gives_the_same_ids(name):
    saved = tokenizers.Tokenizer.from_str(files_of(name)["tokenizer.json"].decode()).to_str().encode()
    tokenizer = Tokenizer.from_files(name, files_of(name) | {"tokenizer.json": saved})
    texts = [*TEXTS, "a</s>b<|endoftext|>"]
    assert tokenizer.encode_documents(texts)[0].tolist() == load(name).encode_documents(texts)[0].tolist()


def test_a_pickle_keeps_the_engine_and_refuses_another_version(monkeypatch):
    data = pickle.dumps(load(GPT2))
    copy = pickle.loads(data)
    assert copy.engine == f"tokenizers {tokenizers.__version__}"
    # A loaded engine would add a second copy of the vocabulary.
    assert len(data) < 1.1 * sum(map(len, copy.vocabulary.files.values()))
    assert copy.encode("Hello world").tolist() == [15496, 995, 50256]
    monkeypatch.setattr(tokenizers, "__version__", "0.1.0")
    with pytest.raises(Error, match=r"this process has tokenizers 0\.1\.0"):
        pickle.loads(data)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("engine", ["tokenizers", "auto"])
def test_no_thread_is_started_and_the_hub_is_not_imported(engine, tmp_path):
    script = f"""
import os, sys
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
before = len(os.listdir("/proc/self/task"))
Tokenizer(sys.argv[1], engine={engine!r}).encode_documents(["some words " * 20000] * 2)
print(len(os.listdir("/proc/self/task")) - before, {{"huggingface_hub", "awkward"}} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, save(files_of(GPT2), tmp_path)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "0 set()\n"


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"\xff\xfe",
        b'{"model": {}}',
        b'{"model": {"vocab": {}}}',
        b'{"model": {"vocab": {"a": "b"}}}',
        b'{"model": {"type": "Odd", "vocab": {"a": 0}}}',
        b'{"model": {"vocab": {"a": 0}, "merges": [1]}}',
    ],
)
def test_a_faulty_file_is_named(content, tmp_path):
    (tmp_path / "faulty.json").write_bytes(content)
    with pytest.raises(Error, match=r"faulty\.json"):
        Tokenizer(tmp_path / "faulty.json", eos="none").encode("a")


def test_wrong_calls():
    tokenizer = Tokenizer("bytes")
    for ids in ([257], [-1], [[1]], [0.5]):
        with pytest.raises(Error, match="one row of ids"):
            tokenizer.decode(ids)
    with pytest.raises(Error, match="takes one str"):
        tokenizer.encode(["a"])
    with pytest.raises(Error, match="--engine takes"):
        Tokenizer("bytes", engine="quick")
