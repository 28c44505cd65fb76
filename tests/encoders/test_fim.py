import json

import numpy as np
import pytest
import tokenizers

import wdsbuild
from wdsbuild import Error, Tokenizer
from wdsbuild.encode.fim import FimEncoder, cuts_of, sentinels_of
from wdsbuild.encode.tokenizing.vocabulary import _BYTE_LEVEL_ALPHABET
from wdsbuild.long_text import LongText
from wdsbuild.rows import IDS

SENTINELS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
TEXTS = [f"def f{n}(x):\n    return 'é🙂' * {n}  # {SENTINELS[n % 3]} </s> done" for n in range(60)]

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
KINDS = {
    "byte-level": {"pre_tokenizer": BYTE_LEVEL},
    "prefix space": {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}},
    "prepend": {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, SPACES]}},
    "metaspace": {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    },
}
BOS, EOS, PREFIX, SUFFIX, MIDDLE = range(258, 263)


def save_tokenizer(folder, kind="byte-level", special=False, sentinels=SENTINELS):
    """Each byte is a token, so that `text_of` can decode a row without the library."""
    is_byte_level = kind in ("byte-level", "prefix space")
    printable = [code for code in range(256) if chr(code) in _BYTE_LEVEL_ALPHABET]
    letters = dict(zip(printable + [code for code in range(256) if code not in printable], _BYTE_LEVEL_ALPHABET))
    tokens = [letters[code] if is_byte_level else f"<0x{code:02X}>" for code in range(256)]
    tokens += ["ĠĠ", "ĠĠĠĠ"] if is_byte_level else ["▁", "▁▁"]
    merges = [["Ġ", "Ġ"], ["ĠĠ", "ĠĠ"]] if is_byte_level else [["▁", "▁"]]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = [
        {"id": id, "content": token, "special": special or id < PREFIX} | flags
        for id, token in enumerate(["<s>", "</s>", *sentinels], BOS)
    ]
    vocab = {token: id for id, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": not is_byte_level}
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps({"model": model, "added_tokens": added} | KINDS[kind]))
    config = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def text_of(row, kind="byte-level"):
    """The document that a row holds, put back in order. Fails for any sentinel or EOS that is out of place."""
    row = list(map(int, row))
    assert (row.pop(0), row.pop()) == (BOS, EOS)
    if row[0] == PREFIX:
        suffix, middle = row.index(SUFFIX), row.index(MIDDLE)
        row = row[1:suffix] + row[middle + 1 :] + row[suffix + 1 : middle]
    spaces = [b"  ", b"    "] if kind in ("byte-level", "prefix space") else [b" ", b"  "]
    return b"".join(bytes([id]) if id < 256 else spaces[id - 256] for id in row).decode()


def encode(tokenizer, texts, rate=1.0):
    rows = FimEncoder(tokenizer, rate, sentinels_of(tokenizer, None), 0).encode(texts)
    return [rows.row(index)[IDS].tolist() for index in range(len(rows))]


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_parts_give_back_the_text_and_no_text_forges_a_sentinel(tmp_path, kind, special):
    folder = save_tokenizer(tmp_path, kind, special)
    rows = encode(Tokenizer(folder, engine="tokenizers"), TEXTS, 0.7)
    assert rows == encode(Tokenizer(folder, engine="gigatoken" if kind == "byte-level" else "auto"), TEXTS, 0.7)
    for text, row in zip(TEXTS, rows, strict=True):
        cuts = cuts_of(text, 0.7, 0)
        assert (row[1] == PREFIX) == bool(cuts)
        has_space = kind != "byte-level" and (not cuts or cuts[0] > 0)
        assert text_of(row, kind) == " " * has_space + text


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_the_library_has_saved_again_gives_the_same_ids(tmp_path, kind):
    rows = encode(Tokenizer(save_tokenizer(tmp_path, kind), engine="tokenizers"), TEXTS)
    tokenizers.Tokenizer.from_file(f"{tmp_path}/tokenizer.json").save(f"{tmp_path}/tokenizer.json")
    assert rows == encode(Tokenizer(tmp_path, engine="tokenizers"), TEXTS)


def test_the_rate_is_met_and_the_cuts_are_spread():
    texts = [f"{number:099}" for number in range(4000)]
    cuts = [one for text in texts if (one := cuts_of(text, 0.25, 0))]
    assert 900 < len(cuts) < 1100
    assert np.mean(cuts, axis=0) == pytest.approx([33, 66], abs=3)
    assert cuts != list(filter(None, (cuts_of(text, 0.25, 1) for text in texts)))


def test_a_huge_text_is_cut_as_a_string_is(tmp_path):
    tokenizer = Tokenizer(save_tokenizer(tmp_path))
    text = "Grüße 🙂 aus dem Text. " * 30_000
    assert encode(tokenizer, [LongText(text.encode())]) == encode(tokenizer, [text])


def test_with_allow_special_a_text_with_special_tokens_is_left_whole(tmp_path):
    tokenizer = Tokenizer(save_tokenizer(tmp_path), allow_special=True)
    texts = ["a</s>", "{}a{}b{}c".format(*SENTINELS)]
    *whole, cut = encode(tokenizer, [*texts, "plain"])
    assert whole == [tokenizer.encode(text).tolist() for text in texts]
    assert cut[1] == PREFIX


@pytest.fixture
def build(tmp_path):
    tokenizer = save_tokenizer(tmp_path / "tokenizer")
    for name, texts in (("code", TEXTS), ("web", [f"Page number {n}." for n in range(60)])):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))

    def build(inputs, split="train", **options):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        defaults = {"tokenizer": tokenizer, "pack": "none", "workers": 1, "quiet": True}
        wdsbuild.build(inputs, out=out, **defaults | options)
        return [sample[IDS].tolist() for sample in wdsbuild.Dataset(out, split)]

    return build


def test_text_store_and_stream_agree_and_the_same_is_held_out(tmp_path, build):
    code, tokenizer = tmp_path / "code.jsonl", tmp_path / "tokenizer"
    wdsbuild.tokenize(code, out=tmp_path / "store", tokenizer=tokenizer, fim=0.5, split_seed=3, quiet=True, workers=1)
    rows = build(code, fim=0.5, split_seed=3, validation_frac=0)
    assert list(map(text_of, rows)) == TEXTS and 15 < sum(PREFIX in row for row in rows) < 45
    assert rows == build(tmp_path / "store", validation_frac=0, seed=7)
    streamed = np.concatenate(list(wdsbuild.stream(code, tokenizer, seq_len=1, fim=0.5, split_seed=3)))
    assert streamed.tolist() == [id for row in rows for id in row]

    web = tmp_path / "web.jsonl"
    held_out = build(web, "validation", fim=1, validation_frac=0.5, seed=7)
    assert all(PREFIX in row for row in held_out)
    assert list(map(text_of, held_out)) == list(map(text_of, build(web, "validation", validation_frac=0.5)))


def test_it_stays_with_its_source(tmp_path, build):
    code, web, store = (str(tmp_path / name) for name in ("code.jsonl", "web.jsonl", "store"))
    for text, out, rate in ((code, store, 1), (web, f"{store}-web", None)):
        wdsbuild.tokenize(text, out=out, tokenizer=tmp_path / "tokenizer", fim=rate, quiet=True, workers=1)
    rows = build(None, mix=[{"input": code, "weight": 3, "fim": 1}, {"input": web, "weight": 1}])
    assert {(text_of(row)[:3], PREFIX in row) for row in rows} == {("def", True), ("Pag", False)}
    assert rows == build(None, mix={store: 3, web: 1}) == build(None, mix={store: 3, f"{store}-web": 1})
    with pytest.raises(Error, match="Pass that to cut the text beside it"):
        build([store, web])
    assert build([store, web], fim=1) == build([code, web], fim=1)
    with pytest.raises(Error, match=r"--fim is 0\.5 here"):
        build(f"{store}-web", fim=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "bytes"}, "Name them with --fim-tokens"),
        ({"fim_tokens": "<s>,</s>"}, "three different"),
        ({"fim_tokens": "a,b,c"}, "an ordinary token"),
        ({"fim_tokens": "<a>,<b>,<c>"}, "no token"),
        ({"fim_tokens": "<|fim_prefix|>,<|fim_suffix|>,</s>"}, "EOS"),
        ({"chat": True}, "does not go with --chat"),
        ({"template": "{text}"}, "does not go with --template"),
        ({"fim": 50}, "from 0 to 1"),
    ],
)
def test_a_wrong_call_is_refused(tmp_path, build, options, message):
    with pytest.raises(Error, match=message):
        build(tmp_path / "code.jsonl", **{"fim": 0.5} | options)


def test_other_sentinels_can_be_named(tmp_path, build):
    other = save_tokenizer(tmp_path / "other", sentinels=("[P]", "[S]", "[M]"))
    web = tmp_path / "web.jsonl"
    assert build(web, tokenizer=other, fim=1, fim_tokens="[P], [S], [M]") == build(web, fim=1)
