import random

import numpy as np
import pytest

from tests.tokenizing.samples import GPT2, MINILM, PYTHIA, SMOLLM, SPACED, XLMR, bare, library, load
from wdsbuild.encode.tokenizing import excerpts

SIZE = 5000


def noise(symbols, count):
    return "".join(random.Random(0).choices(symbols, k=count))


TEXTS = {
    "prose": noise(["the ", "It's ", "unbelievable", ", ", "\n\n", "  ", "1234", "e\u0301", "😀", "\r\n"], 8000),
    "no spaces": noise("abcdefghij", 25_000),
    "chinese": noise("你好世界的一是不了人龘", 25_000),
    "one letter": "x" + "a" * 25_001,
    "digits": noise("0123456789", 25_000),
    "runs": "".join(run * length + "b" for run, length in zip("-= \n.", range(4001, 9000, 997))),
}


@pytest.mark.parametrize("name", [GPT2, PYTHIA, SMOLLM, MINILM, XLMR, SPACED])
@pytest.mark.parametrize("kind", TEXTS)
def test_excerpts_give_the_ids_of_the_whole(name, kind):
    sizes = []
    text = TEXTS[kind]

    def encode(excerpt):
        sizes.append(len(excerpt))
        return bare(name).encode(excerpt)

    arrays = excerpts.encode_in_excerpts(encode, text, size=SIZE, longest_word=30_000 if name == XLMR else 0)
    assert np.concatenate(list(arrays)).tolist() == library(name)(text)
    if name != XLMR or kind == "prose":
        assert max(sizes) < 3 * SIZE


def test_a_long_document_among_short_ones():
    texts = ["short", TEXTS["prose"] * (excerpts.LONG // len(TEXTS["prose"]) + 1), "last"]
    expected = [[*library(GPT2)(text), 50256] for text in texts]
    ids, lengths = load(GPT2, engine="auto").encode_documents(texts)
    assert lengths.tolist() == list(map(len, expected))
    assert ids.tolist() == [id for row in expected for id in row]
