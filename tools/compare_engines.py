"""Print the code points on which gigatoken and the installed `tokenizers` differ, for tokenizing/engines.py.

Run it with each release of either library. It takes some minutes with `tokenizers` 0.2x.

A real vocabulary hides most differences, as it has no merges for rare characters. The one here merges any ASCII
character with any other byte, so its ids show where a text was split into words, and how it was normalized.
"""

import json
import unicodedata
from collections.abc import Iterator
from itertools import groupby

import gigatoken
import tokenizers

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "GPT-2": [],
    "Llama 3": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"],
    "Qwen 2": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"],
    "o200k": [
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ],
    "DeepSeek V3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^"""
        + "\r\n"
        + r"\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+["
        + "\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}
NORMALIZED = "Qwen 2"
CODE_POINTS = [*range(0xD800), *range(0xE000, 0x110000)]


def definition(patterns: list[str], normalized: bool) -> str:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {byte: chr(byte) for byte in printable} | {byte: chr(256 + n) for n, byte in enumerate(others)}
    pairs = [(one, other) for one in range(256) for other in range(256) if min(one, other) < 128]
    merges = [[letters[one], letters[other]] for one, other in sorted(pairs, key=lambda pair: max(pair) < 128)]
    tokens = [*letters.values(), *map("".join, merges)]
    splits = [{"type": "Split", "pattern": {"Regex": one}, "behavior": "Isolated", "invert": False} for one in patterns]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": not patterns}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "NFC"} if normalized else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]} if splits else byte_level,
            "model": {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}, "merges": merges},
        }
    )


def in_contexts(code_point: int, normalized: bool) -> str:
    """The character among letters of both cases, digits, signs and spaces; and among marks, whole and decomposed."""
    character = chr(code_point)
    text = character.join(["xy", "ab AB", "Ab 1", "1!!", "!  ", "'s x'", "x\n", "\n"])
    if normalized:
        text += f"a\u0345{character}\u0334 a{character}\u0301 {unicodedata.normalize('NFD', character)}"
    return text


def differing(name: str, code_points: list[int]) -> Iterator[int]:
    normalized = name == NORMALIZED
    source = definition(PATTERNS[name], normalized)
    fast = gigatoken.Tokenizer.from_json(source.encode()).backend
    reference = tokenizers.Tokenizer.from_str(source)
    reference = reference.compile() if hasattr(reference, "compile") else reference

    def differs(some: list[int]) -> bool:
        text = "".join(in_contexts(code_point, normalized) for code_point in some)
        return bool(fast.encode(text).tolist() != list(reference.encode(text).ids))

    for start in range(0, len(code_points), 128):
        some = code_points[start : start + 128]
        if differs(some):
            yield from (code_point for code_point in some if differs([code_point]))


def as_ranges(code_points: set[int]) -> str:
    runs = [[point for _, point in run] for _, run in groupby(enumerate(sorted(code_points)), lambda at: at[1] - at[0])]
    return " ".join(f"{run[0]:X}-{run[-1]:X}" if len(run) > 1 else f"{run[0]:X}" for run in runs)


if __name__ == "__main__":
    for name in PATTERNS:
        print(f"{name}: {as_ranges(set(differing(name, CODE_POINTS)))}", flush=True)
