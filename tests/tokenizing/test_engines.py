import json
import pickle
import random
import sys

import pytest

from tests.tokenizing.samples import GPT2, PYTHIA, SMOLLM, SPACED, XLMR, added, edited, files_of, load
from wdsbuild.encode.tokenizing import engines
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import Error, require

needs_gigatoken = pytest.mark.skipif(not engines.has_gigatoken(), reason="gigatoken is not installed")

TEXTS = ["Hello  world,   it's 2024\n\n", "a<|endoftext|>b <|padding|>", "", "Cafe\u0301 你好 [X]  y, ﬁne axxb"]


def fresh(name, **options):
    return Tokenizer.from_files(name, files_of(name), **options)


@needs_gigatoken
@pytest.mark.parametrize("name", [GPT2, PYTHIA])
@pytest.mark.parametrize("allow_special", [False, True])
def test_gigatoken_is_chosen_and_gives_the_same_ids(name, allow_special):
    tokenizer = fresh(name, allow_special=allow_special)
    assert tokenizer.choose_engine("auto", TEXTS[:1]) == []
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert copy.engine.startswith("gigatoken 0.")
    expected = load(name, allow_special=allow_special).encode_documents(TEXTS)
    assert [part.tolist() for part in copy.encode_documents(TEXTS)] == [part.tolist() for part in expected]


@needs_gigatoken
@pytest.mark.parametrize(("name", "why"), [(XLMR, "only BPE"), (SMOLLM, "refuses")])
def test_auto_falls_back_and_says_why_but_a_request_fails(name, why):
    tokenizer = fresh(name)
    with pytest.raises(Error, match=why):
        tokenizer.choose_engine("gigatoken", [])
    assert why in tokenizer.choose_engine("auto", [])[0]
    assert tokenizer.engine.startswith("tokenizers")


@needs_gigatoken
@pytest.mark.parametrize(
    "change",
    [
        {"normalizer": {"type": "Lowercase"}},
        {"normalizer": {"type": "NFKC"}},
        {"normalizer": {"type": "Replace", "pattern": {"String": "xx"}, "content": "y"}},
        {"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "_"}},
        {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}},
        {"added_tokens": [added(50257, "[X]", lstrip=True, rstrip=True)]},
        {"added_tokens": [added(50257, "xxb", single_word=True)]},
    ],
)
def test_auto_gives_the_ids_of_tokenizers_for_unusual_settings(change):
    files = edited(GPT2, **change)
    auto, stock = (Tokenizer.from_files("odd", files, engine=engine) for engine in ("auto", "tokenizers"))
    assert auto.encode_documents(TEXTS)[0].tolist() == stock.encode_documents(TEXTS)[0].tolist()


@needs_gigatoken
def test_a_disagreement_on_the_first_documents_is_found(monkeypatch):
    encode = engines.Gigatoken._encode_agreed
    monkeypatch.setattr(
        engines.Gigatoken,
        "_encode_agreed",
        lambda self, texts: encode(self, [t.replace("☃".encode(), b"") for t in texts]),
    )
    assert "on the first documents" in fresh(GPT2).choose_engine("auto", ["fine", "a ☃"])[0]


@needs_gigatoken
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_gigatoken_is_loaded_afresh_when_new_words_have_filled_its_cache(monkeypatch):
    monkeypatch.setattr(engines.Gigatoken, "MOST_GROWTH", 1 << 20)
    loads = []

    def counting_require(*arguments):
        loads.append(arguments)
        return require(*arguments)

    monkeypatch.setattr(engines, "require", counting_require)
    engine = engines.Gigatoken(load(GPT2).vocabulary, special=False)
    assert len(loads) == 1
    letters = bytes(97 + byte % 26 if byte > 28 else 32 for byte in range(256))
    randomness = random.Random(0)
    for _ in range(100):
        text = randomness.randbytes(500_000).translate(letters).decode()
        engine.encode([text])
        if len(loads) > 1:
            break
    assert len(loads) == 2
    assert engine.encode(["Hello world"])[0].tolist() == [15496, 995]


def test_without_gigatoken(monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    tokenizer = fresh(SPACED)
    lines = tokenizer.choose_engine("auto", [])
    assert ["wdsbuild[fast]" in line for line in lines] == ([True] if engines.has_slow_tokenizers() else [])
    with pytest.raises(Error, match="needs gigatoken"):
        tokenizer.choose_engine("gigatoken", [])


def test_an_added_token_never_gets_another_id_than_its_file_states():
    tokens = json.loads(files_of(SPACED)["tokenizer.json"])["added_tokens"]
    tokenizer = Tokenizer.from_files("gap", edited(SPACED, added_tokens=[*tokens, added(70000, "[X]")]))
    try:
        assert 70000 in tokenizer.encode("[X]")
    except Error as error:
        assert "gives it another" in str(error)


@needs_gigatoken
@pytest.mark.parametrize("bos", [None, "<|endoftext|>"])
@pytest.mark.parametrize("repeats", [1, 400])
def test_texts_in_one_call_get_the_ids_that_they_get_alone(bos, repeats):
    fast, stock = (Tokenizer(GPT2, bos=bos, engine=engine) for engine in ("gigatoken", "tokenizers"))
    texts = [text * repeats for text in (" a ", "", "b\n\n", "\n c'", "s é\x1c", "<|endoftext|>")]
    ids, lengths = fast.encode_utf8([text.encode() for text in texts])
    assert [own.tolist() for own in (ids, lengths)] == [own.tolist() for own in stock.encode_documents(texts)]
    tricky = f"a{engines.SEPARATOR.decode()}b" * repeats
    ids, _ = fast.encode_utf8([tricky.encode()]) or fast.encode_documents([tricky])
    assert ids.tolist() == stock.encode(tricky).tolist()
    assert fast.encode(tricky).tolist() == stock.encode(tricky).tolist()
