"""Files that are given as a tokenizer and are no tokenizer.json: what each is, and what to do about it."""

import codecs
import json
import re

from wdsbuild.inputs import kinds

HEAD_BYTES = 4096
"""How much of a file `fault_of_head` and `conversion_advice` need."""

# A protobuf that starts with a list of tokens, each a string and then a float.
_SENTENCEPIECE = re.compile(rb"(\n.\n.{1,120}?\x15.{4}(\x18.)?){2}", re.DOTALL)
_TIKTOKEN = re.compile(rb"([A-Za-z0-9+/]{2,}={0,2} \d+\r?\n){2}")
_PASS_FOLDER = "Pass the folder that holds tokenizer.json, or that of a tokenizer to convert"
_CONVERT = 'Convert it as wdsbuild\'s docs/tokenizers.md says under "{}", and pass the new folder as --tokenizer.'
CONVERT_WITH_CONFIGS = _CONVERT.format("A folder with configs")


def fault_of_head(head: bytes) -> str | None:
    """Why a file that starts with `head` is not JSON, if its start shows that."""
    if not head.removeprefix(codecs.BOM_UTF8).strip():
        return "it is empty. Download or save it again"
    if kind := kinds.format_of(head):
        can_unpack = kind in (*kinds.COMPRESSIONS, kinds.TAR, kinds.ZIP)
        return f"it is {kind} data. {'Unpack it first' if can_unpack else _PASS_FOLDER}"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it is saved as UTF-16. Save it as UTF-8"
    if head.startswith(b"GGUF"):
        return "it is a GGUF model. Pass the name of the model that it was made from"
    if kinds.looks_binary(head):
        return f"it is binary data, not JSON. {_PASS_FOLDER}"
    return kinds.impostor(head, kinds.JSON)


def fault_of(data: bytes) -> str | None:
    """What a file is that did not parse as a tokenizer.json, if it is something well known."""
    if fault := fault_of_head(data[:HEAD_BYTES]):
        return fault
    if data.startswith(b"#version:"):
        return f"it is a merges.txt, which is half of a tokenizer. {_PASS_FOLDER}"
    if re.search(rb"^\[UNK\]\r?$", data[:HEAD_BYTES], re.MULTILINE):
        return f"it is a vocab.txt, which holds only the tokens. {_PASS_FOLDER}"
    text = data.removeprefix(codecs.BOM_UTF8).strip()
    if not text.startswith((b"{", b"[")):
        return f"it is not JSON, and starts with {text[:60].decode(errors='replace')!r}. {_PASS_FOLDER}"
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        is_cut = text.count(b"{") > text.count(b"}") or not text.endswith((b"}", b"]"))
        return "it is cut short. Download or save it again" if is_cut else None
    return _fault_of_object(content) if isinstance(content, dict) else None


def _fault_of_object(content: dict[str, object]) -> str | None:
    if content and all(isinstance(id, int) for id in content.values()):
        return f"it is a vocab.json or added_tokens.json, which holds only tokens and ids. {_PASS_FOLDER}"
    if "model" in content:
        return None
    if content.keys() & {"tokenizer_class", "added_tokens_decoder", "eos_token", "model_max_length", "model_type"}:
        return f"it is one of the configs that go with a tokenizer. {_PASS_FOLDER}"
    if content.keys() >= {"config", "vocab"}:
        return "it is Mistral's tekken.json. Pass the model's name on the hub, or its tokenizer.json"
    if "error" in content:
        return f"it is a server's error message ({content['error']!r:.100}). Download it again"
    return None


def is_sentencepiece(head: bytes) -> bool:
    return bool(_SENTENCEPIECE.match(head))


def conversion_advice(head: bytes) -> str | None:
    """For a SentencePiece or tiktoken file, what it is and where the docs say how to convert it."""
    if is_sentencepiece(head):
        return f"a SentencePiece model. {_CONVERT.format('A SentencePiece model')}"
    if _TIKTOKEN.match(head):
        return f"a tiktoken file. {_CONVERT.format('A tiktoken file')}"
    return None
