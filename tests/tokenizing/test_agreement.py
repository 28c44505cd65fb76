"""gigatoken gives the ids of `tokenizers`, also for the characters on which their Unicode tables differ."""

import random
import runpy
from pathlib import Path

import pytest

from tests.tokenizing.samples import GPT2, files_of
from wdsbuild.encode.tokenizing import engines, excerpts
from wdsbuild.encode.tokenizing.engines import are_agreed, is_agreed
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer

pytestmark = pytest.mark.skipif(not engines.has_gigatoken(), reason="gigatoken is not installed")

RARE = ["\U000323b0's", "a\u088f's", "A\u0295Ab", "a\u0345\u07fd", "1\U00011de0!", "!\u20c1a", "\u1c89's"]
COMMON = [
    "Plain",
    "It\u2019s café",
    "Привет 你好𠮷 한국어 नमस्ते สวัสดี مرحبا ₹5",
    "👩\u200d💻 ❤\ufe0f 🥲 \U0001d400 \ufffd",
]


@pytest.fixture(scope="module")
def tool():
    return runpy.run_path(str(Path(__file__).parents[2] / "tools" / "compare_engines.py"))


def both(files, **options):
    return [Tokenizer.from_files("test", files, engine=engine, **options) for engine in ("gigatoken", "tokenizers")]


@pytest.mark.parametrize("pattern", ["GPT-2", "Qwen 2", "o200k", "DeepSeek V3"])
def test_rare_and_random_characters(tool, pattern):
    definition = tool["definition"](tool["PATTERNS"][pattern], pattern == tool["NORMALIZED"])
    fast, stock = both({"tokenizer.json": definition.encode()}, eos="!")
    randomness = random.Random(0)
    code_points = [*randomness.sample(range(0x80, 0xD800), 2000), *randomness.sample(range(0xE000, 0x34000), 2000)]
    texts = [*COMMON, *RARE, *(tool["in_contexts"](code_point, True) for code_point in code_points)]
    expected = [part.tolist() for part in stock.encode_documents(texts)]
    assert [part.tolist() for part in fast.encode_documents(texts)] == expected
    for text in (*RARE, *(text * 400 for text in RARE)):
        ids, _ = fast.encode_utf8([text.encode()]) or fast.encode_documents([text])
        assert ids.tolist() == stock.encode(text).tolist()


def test_a_rare_character_in_a_long_text_or_beside_a_special_token():
    fast, stock = both(files_of(GPT2), allow_special=True)
    for text in ("word " * (excerpts.LONG // 4) + RARE[0], f"<|endoftext|>{RARE[0]}\ud800"):
        assert fast.encode(text).tolist() == stock.encode(text).tolist()


def test_the_first_documents_do_not_decide_the_engine():
    tokenizer = Tokenizer.from_files(GPT2, files_of(GPT2))
    assert tokenizer.choose_engine("auto", RARE) == []
    assert tokenizer.engine.startswith("gigatoken")
    assert tokenizer.engine.endswith(engines.version_of("tokenizers"))


def test_the_probes_tokenizers_serves_the_texts_that_need_it(monkeypatch):
    fast, _ = both(files_of(GPT2))
    fast.choose_engine("gigatoken", [])
    loads = []
    library = engines.Tokenizers
    monkeypatch.setattr(engines, "Tokenizers", lambda *arguments: loads.append(arguments) or library(*arguments))
    fast.encode_documents(COMMON)
    assert fast.encode_utf8([text.encode() for text in COMMON]) is not None
    for text in RARE:
        fast.encode(text)
    assert not loads


def test_no_text_that_holds_the_separator_is_agreed():
    assert not are_agreed([b"a", engines.SEPARATOR])
    assert not is_agreed(0x10FFFF)


@pytest.mark.parametrize("offset", range(9))
def test_a_rare_character_is_found_at_any_place_among_many_texts(offset):
    common = ["word " * 2000 + "é"] * 9
    assert are_agreed(common)
    assert not are_agreed([*common[:offset], "a" * offset + RARE[0], *common[offset:]])
