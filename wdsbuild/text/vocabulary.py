"""What a tokenizer's files say, read without loading an engine."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import xxhash

from wdsbuild.errors import Error, first_line
from wdsbuild.text.canonical import canonical_settings, canonical_steps
from wdsbuild.text.files import CONFIG, MODEL_CONFIG, SPECIAL_TOKENS, TOKENIZER

BYTES_EOS = "<|endoftext|>"
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_STAGES = ("normalizer", "piece_normalizer", "pre_tokenizer")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class AddedToken(msgspec.Struct):
    id: int
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False


class _File(msgspec.Struct):
    """tokenizer.json, less truncation and padding. The model's large parts pass through unparsed."""

    model: dict[str, msgspec.Raw]
    version: str = "1.0"
    added_tokens: list[AddedToken] = []
    normalizer: dict[str, Any] | None = None
    pre_tokenizer: dict[str, Any] | None = None
    post_processor: dict[str, Any] | None = None
    decoder: dict[str, Any] | None = None
    # Only in version 2.0, which tokenizers 1.x writes.
    piece_normalizer: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    role_to_token: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET


class Vocabulary:
    """The tokens of `files`, and their roles. No files stand for the `bytes` tokenizer."""

    def __init__(self, name: str, files: dict[str, bytes]) -> None:
        self.name, self.files = name, files
        self.config = self._config(SPECIAL_TOKENS) | {
            key: value for key, value in self._config(CONFIG).items() if value is not None
        }
        try:
            self._file = msgspec.json.decode(_unmarked(files[TOKENIZER]) if files else _bytes_file(), type=_File)
            model = self._file.model
            model.pop("dropout", None)
            self._settings = {key: msgspec.json.decode(model[key]) for key in model.keys() - {"vocab", "merges"}}
            self._vocab = msgspec.json.decode(
                model.get("vocab", b"null"), type=dict[str, int] | list[tuple[str, float]]
            )
            self.prepended, self.appended = _wrapping(self._file.post_processor)
        except (msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise Error(f"The tokenizer {name} is not a valid {TOKENIZER}: {first_line(error)}.") from None
        vocab = self._vocab
        self.kind: str = self._settings.get("type") or (
            "Unigram" if isinstance(vocab, list) else "BPE" if "merges" in model else "WordPiece"
        )
        self.added = self._file.added_tokens
        self.special = {token.content: token for token in self.added if token.special and token.content}
        pieces = vocab if isinstance(vocab, dict) else {piece: id for id, (piece, _) in enumerate(vocab)}
        self.ids = pieces | {token.content: token.id for token in self.added}
        self.size = max(self.ids.values(), default=-1) + 1
        if not 0 < self.size <= 2**32:
            raise Error(f"The tokenizer {name} has no tokens, or ids that do not fit 32 bits.")

    def _config(self, file: str) -> dict[str, Any]:
        try:
            config = json.loads(self.files.get(file, b"{}"))  # Unlike msgspec, this reads a config's Infinity.
        except (ValueError, RecursionError) as error:
            raise Error(f"{file} of the tokenizer {self.name} is not valid JSON: {first_line(error)}.") from None
        if not isinstance(config, dict):
            raise Error(f"{file} of the tokenizer {self.name} is not a JSON object.")
        return config

    def token(self, id: int) -> str | None:
        added = (token.content for token in self.added if token.id == id)
        return next(added, None) or next((token for token, its_id in self.ids.items() if its_id == id), None)

    @cached_property
    def roles(self) -> dict[str, str]:
        """The tokens that the files name, under keys such as `eos_token`."""
        model_config, roles = self._config(MODEL_CONFIG), {}
        for role in _ROLES:
            key = f"{role}_token"
            token = self.config.get(key) or (self._file.role_to_token or {}).get(key)
            if isinstance(token, dict):
                token = token.get("content")
            id = model_config.get(f"{key}_id")
            if isinstance(id, list) and id:
                id = id[0]
            if not token and isinstance(id, int):
                token = self.token(id)
            if token and isinstance(token, str):
                roles[key] = token
        return roles

    def steps(self, stage: str) -> list[dict[str, Any]]:
        """The components of a stage such as `normalizer`, with sequences flattened."""
        return list(_flatten(getattr(self._file, stage)))

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        """Finds special-token strings, the longest first."""
        return re.compile("|".join(map(re.escape, sorted(self.special, key=len, reverse=True))) or "(?!)")

    @cached_property
    def is_special(self) -> npt.NDArray[np.bool_]:
        """For each id, whether only a special-token string gives it. Any text can give the unknown token."""
        flags = np.zeros(self.size, np.bool_)
        flags[[token.id for token in self.special.values() if not self._is_unknown(token)]] = True
        return flags

    def _is_unknown(self, token: AddedToken) -> bool:
        return token.content == self._settings.get("unk_token") or token.id == self._settings.get("unk_id")

    @cached_property
    def byte_level(self) -> bool:
        """Whether each character of a vocabulary string stands for one byte."""
        steps = self.steps("pre_tokenizer")
        return bool(self._settings.get("byte_level")) or any(step.get("type") == "ByteLevel" for step in steps)

    @cached_property
    def widths(self) -> npt.NDArray[np.int32]:
        """For each id, how many bytes of normalized text it covers."""
        prefix = self._settings.get("continuing_subword_prefix") or ""
        suffix = self._settings.get("end_of_word_suffix") or ""
        pieces = (token.removeprefix(prefix).removesuffix(suffix) or token for token in self.ids)
        widths = np.zeros(self.size, np.int32)
        widths[list(self.ids.values())] = [
            len(piece) if self.byte_level else 1 if _BYTE_TOKEN.fullmatch(piece) else len(piece.encode())
            for piece in pieces
        ]
        for token in self.added:
            widths[token.id] = len(token.content.encode())
        return widths

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what decides a text's ids, blind to the spellings in which `tokenizers` has saved that."""
        vocab = self._vocab
        try:
            merges = msgspec.json.decode(self._file.model.get("merges", b"[]"), type=list[str | tuple[str, str]])
        except msgspec.DecodeError as error:
            raise Error(f"The tokenizer {self.name} has faulty merges: {first_line(error)}.") from None
        if isinstance(vocab, dict):
            content: Any = [sorted(vocab, key=vocab.__getitem__), sorted(vocab.values())]
        else:
            # Saving can change a score's last digit.
            scores = np.array([score for _, score in vocab], np.float32)
            content = [[piece for piece, _ in vocab], scores.tobytes()]
        parts = [
            canonical_settings(self._settings | {"type": self.kind, "byte_level": self.byte_level}),
            content,
            [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
            sorted(self.added, key=lambda token: token.id),
            canonical_steps([step for stage in _STAGES for step in self.steps(stage)]),
        ]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(parts))

    def engine_json(self, *, hide_special: bool = False, drop_special: bool = False) -> bytes:
        """tokenizer.json for an engine to load: it neither cuts, pads nor wraps, and has no dropout.

        Models other than BPE find a special token in their own vocabulary even where added tokens are not matched.
        `hide_special` renames it there. `drop_special` takes the special tokens off the list of added ones.
        """
        model, added, vocab = self._file.model, self.added, self._vocab
        if hide_special and self.kind != "BPE":
            hidden = {
                text: f"\ufdd0 hidden {token.id} \ufdd0"
                for text, token in self.special.items()
                if len(text) > 1 and not self._is_unknown(token)
            }
            if isinstance(vocab, dict):
                vocab = {hidden.get(piece, piece): id for piece, id in vocab.items()}
            else:
                vocab = [(hidden.get(piece, piece), score) for piece, score in vocab]
            model = model | {"vocab": msgspec.Raw(msgspec.json.encode(vocab))}
            added = [msgspec.structs.replace(one, content=hidden.get(one.content, one.content)) for one in added]
        if drop_special:
            added = [token for token in added if not token.special]
        file = msgspec.structs.replace(self._file, model=model, added_tokens=added, post_processor=None)
        return msgspec.json.encode(file)


def _unmarked(data: bytes) -> bytes:
    return data.removeprefix(b"\xef\xbb\xbf")


def _bytes_file() -> bytes:
    return msgspec.json.encode(
        {
            "model": {"type": "bytes", "byte_level": True, "vocab": {chr(id): id for id in range(256)}},
            "added_tokens": [AddedToken(256, BYTES_EOS, special=True)],
            "role_to_token": {"eos_token": BYTES_EOS},
        }
    )


def _flatten(component: Any) -> Iterator[dict[str, Any]]:
    if isinstance(component, dict) and component.get("type") == "Sequence":
        for parts in component.values():
            for part in parts if isinstance(parts, list) else ():
                yield from _flatten(part)
    elif isinstance(component, dict):
        yield component


def _wrapping(post_processor: dict[str, Any] | None) -> tuple[list[int], list[int]]:
    """The ids that a post-processor puts before and after a text."""
    before: list[int] = []
    after: list[int] = []
    for step in _flatten(post_processor):
        if "cls" in step:
            before.append(int(step["cls"][1]))
            after.append(int(step["sep"][1]))
        side = before
        for item in step.get("single", ()):
            if "Sequence" in item or "seq" in item:
                side = after
            else:
                token = step["special_tokens"][item["SpecialToken"]["id"]] if "SpecialToken" in item else item
                side.extend(map(int, token["ids"]))
    return before, after
