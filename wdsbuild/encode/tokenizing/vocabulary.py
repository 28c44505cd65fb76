"""`Vocabulary`: a tokenizer's tokens, their roles and its fingerprint, read without loading an engine."""

import codecs
import json
import re
from collections.abc import Collection, Sequence
from functools import cached_property

import msgspec
import numpy as np
import numpy.typing as npt
import xxhash

from wdsbuild.encode.tokenizing.components import (
    AddedToken,
    Component,
    canonical_components,
    canonical_settings,
    flattened,
    from_decoder,
    from_ids,
    merged,
    wrapping_ids,
)
from wdsbuild.encode.tokenizing.files import (
    ADDED_TOKENS,
    CONFIG,
    HEAD_BYTES,
    MODEL_CONFIG,
    SPECIAL_TOKENS,
    TOKENIZER,
    conversion_advice,
    fault_of,
    fault_of_head,
)
from wdsbuild.errors import Error, first_line

BYTES_EOS = "<|endoftext|>"
BYTES_EOS_ID = 256

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_STAGES = ("normalizer", "piece_normalizer", "pre_tokenizer")
_BRACKETED = re.compile(r"<.+>|\[.+\]")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# The 256 printable characters with which a byte-level vocabulary spells the bytes.
_BYTE_LEVEL_ALPHABET = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]


class _TokenizerJson(msgspec.Struct):
    """tokenizer.json, less truncation and padding. The model's fields, some of them large, stay unparsed."""

    model: dict[str, msgspec.Raw]
    version: str = "1.0"
    added_tokens: list[AddedToken] = []
    normalizer: Component | None = None
    pre_tokenizer: Component | None = None
    post_processor: Component | None = None
    decoder: Component | None = None
    # Only in version 2.0, which tokenizers 1.x writes.
    piece_normalizer: Component | msgspec.UnsetType | None = msgspec.UNSET
    role_to_token: Component | msgspec.UnsetType | None = msgspec.UNSET


class Vocabulary:
    """The tokens of `files`, and their roles. With no files, those of the built-in `bytes` tokenizer."""

    def __init__(self, name: str, files: dict[str, bytes]) -> None:
        self.name = name
        self.files = files
        self._configs: dict[str, Component] = {}
        special_tokens_map = self._config(SPECIAL_TOKENS)
        main_config = {key: value for key, value in self._config(CONFIG).items() if value is not None}
        self.config = special_tokens_map | main_config
        try:
            data = files[TOKENIZER].removeprefix(codecs.BOM_UTF8) if files else _bytes_tokenizer_json()
            self._file = msgspec.json.decode(data, type=_TokenizerJson)
            model = self._file.model
            model.pop("dropout", None)
            self._settings = {key: msgspec.json.decode(model[key]) for key in model.keys() - {"vocab", "merges"}}
            self._vocab = msgspec.json.decode(
                model.get("vocab", b"null"), type=dict[str, int] | list[tuple[str, float]]
            )
            self.prepended, self.appended = wrapping_ids(self._file.post_processor)
        except (msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise _refusal(name, files[TOKENIZER], error) from None
        vocab = self._vocab
        self.kind: str = self._settings.get("type") or self._implied_kind()
        """The type of model, such as BPE."""
        model_ids = vocab if isinstance(vocab, dict) else {token: id for id, (token, _) in enumerate(vocab)}
        self.declared = self._declared_tokens()
        """The added tokens as the configs declare them. Their real ids are in `ids`."""
        self.added = merged(
            self._file.added_tokens,
            self.declared,
            model_ids,
            with_roles=self._tokens_with_roles(),
            normalizes=bool(self.components("normalizer")),
        )
        self.special = {token.content: token for token in self.added if token.special and token.content}
        self.ids = model_ids | {token.content: token.id for token in self.added}
        self.size = max(self.ids.values(), default=-1) + 1
        if not 0 < self.size <= 2**32:
            raise Error(f"The tokenizer {name} has no tokens, or ids that do not fit 32 bits.")

    def _implied_kind(self) -> str:
        """The type of a model that was saved without one."""
        if isinstance(self._vocab, list):
            return "Unigram"
        return "BPE" if "merges" in self._file.model else "WordPiece"

    def _config(self, file: str) -> Component:
        if file not in self._configs:
            self._configs[file] = self._parse_config(file)
        return self._configs[file]

    def _parse_config(self, file: str) -> Component:
        try:
            config = json.loads(self.files.get(file, b"{}"))  # Unlike msgspec, this reads a config's Infinity.
        except (ValueError, RecursionError) as error:
            fault = fault_of_head(self.files[file][:HEAD_BYTES]) or first_line(error)
            raise Error(f"{file} of the tokenizer {self.name} is not valid JSON: {fault}.") from None
        if not isinstance(config, dict):
            raise Error(f"{file} of the tokenizer {self.name} is not a JSON object.")
        return config

    def _declared_tokens(self) -> list[AddedToken]:
        """Like transformers, this reads added_tokens.json only if the config has no `added_tokens_decoder`."""
        decoder = self.config.get("added_tokens_decoder")
        try:
            if decoder is not None:
                return from_decoder(decoder)
            special = self._tokens_with_roles() | self._extra_special_tokens()
            return from_ids(self._config(ADDED_TOKENS), special, self._file.added_tokens)
        except msgspec.ValidationError as error:
            where = ADDED_TOKENS if decoder is None else f"added_tokens_decoder in {CONFIG}"
            raise Error(
                f"{where} of the tokenizer {self.name} is faulty: {first_line(error)}. Mend it, or save it again."
            ) from None

    def _tokens_with_roles(self) -> set[str]:
        return {token for role in _ROLES for token in _contents(self.config.get(f"{role}_token"))}

    def _extra_special_tokens(self) -> set[str]:
        lists = (self.config.get(key) for key in ("extra_special_tokens", "additional_special_tokens"))
        return {token for tokens in lists for token in _contents(tokens)}

    def token(self, id: int) -> str | None:
        """The token that has `id`. An added token wins over the model's."""
        added = (token.content for token in self.added if token.id == id)
        return next(added, None) or next((token for token, its_id in self.ids.items() if its_id == id), None)

    @cached_property
    def roles(self) -> dict[str, str]:
        """The tokens that the files name, under keys such as `eos_token`."""
        roles = {}
        for role in _ROLES:
            if named := list(self.named_as(role).values()):
                roles[f"{role}_token"] = named[0][0]
        return roles

    def named_as(self, role: str) -> dict[str, list[str]]:
        """The tokens to which each file gives a role such as `eos`. The file whose choice wins comes first."""
        key = f"{role}_token"
        ids = self._config(MODEL_CONFIG).get(f"{key}_id")
        numbered = [self.token(id) for id in (ids if isinstance(ids, list) else [ids]) if isinstance(id, int)]
        named = {
            CONFIG: _contents(self._config(CONFIG).get(key)),
            SPECIAL_TOKENS: _contents(self._config(SPECIAL_TOKENS).get(key)),
            TOKENIZER: _contents((self._file.role_to_token or {}).get(key)),
            MODEL_CONFIG: _contents(numbered),
        }
        return {file: tokens for file, tokens in named.items() if tokens}

    def role_id(self, role: str) -> int | None:
        """The id of the token that has a role such as `eos_token`."""
        token = self.roles.get(role)
        return None if token is None else self.ids.get(token)

    @property
    def own_bos_id(self) -> int | None:
        """The id that the tokenizer itself puts before a text."""
        if self.prepended:
            return self.prepended[0]
        return self.role_id("bos_token") if self.config.get("add_bos_token") else None

    @cached_property
    def unknown_id(self) -> int | None:
        """The id of text that the model cannot spell.

        None if it can spell any text, or if it is a byte-level model whose BOS or EOS doubles as the unknown token.
        """
        token = self._settings.get("unk_token")
        id: int | None = self.ids.get(token) if isinstance(token, str) else self._settings.get("unk_id")
        if self.byte_level and id in (self.role_id("bos_token"), self.role_id("eos_token")):
            return None
        return None if self.spells_any_text() else id

    def spells_any_text(self) -> bool:
        if self.kind not in ("BPE", "Unigram"):  # The others give up on a whole word.
            return False
        if self._settings.get("byte_fallback"):
            return all(token in self.ids for token in _BYTE_TOKENS)
        has_affixes = self._settings.get("continuing_subword_prefix") or self._settings.get("end_of_word_suffix")
        return self.byte_level and not has_affixes and all(letter in self.ids for letter in _BYTE_LEVEL_ALPHABET)

    @property
    def lacks_ascii_bytes(self) -> bool:
        """Whether it is byte-level, and yet has no token for some control character."""
        return bool(self.files) and self.byte_level and not all(chr(256 + byte) in self.ids for byte in range(32))

    def components(self, stage: str) -> list[Component]:
        """The components of a stage such as `normalizer`, with sequences flattened."""
        return list(flattened(getattr(self._file, stage)))

    @cached_property
    def markers(self) -> dict[str, AddedToken]:
        """The tokens that an example's ids are checked for.

        They are the special tokens, longer tokens that hold one, and tokens in brackets that an engine may miss.
        """
        special = any_of(self.special)
        return {
            token.content: token
            for token in self.added
            if special.search(token.content) or (self._may_be_missed(token) and _BRACKETED.fullmatch(token.content))
        }

    @cached_property
    def marker_pattern(self) -> re.Pattern[str]:
        return any_of(self.markers)

    @cached_property
    def is_marker(self) -> npt.NDArray[np.bool_]:
        """For each id, whether only a marker's string gives it. Any text can give the unknown token."""
        flags = np.zeros(self.size, np.bool_)
        flags[[token.id for token in self.markers.values() if not self._is_unknown(token)]] = True
        return flags

    @cached_property
    def may_miss_markers(self) -> bool:
        return any(map(self._may_be_missed, self.markers.values()))

    def _may_be_missed(self, token: AddedToken) -> bool:
        """Whether an engine finds the token only in some surroundings."""
        return token.single_word or self._needs_space(token)

    def _needs_space(self, token: AddedToken) -> bool:
        """Whether the normalizer puts a space before the token itself, which is then found only after a space."""
        return token.normalized and any(own.get("type") == "Prepend" for own in self.components("normalizer"))

    def _is_unknown(self, token: AddedToken) -> bool:
        return token.content == self._settings.get("unk_token") or token.id == self._settings.get("unk_id")

    @cached_property
    def byte_level(self) -> bool:
        """Whether each character of a vocabulary string stands for one byte."""
        types = [component.get("type") for component in self.components("pre_tokenizer")]
        return bool(self._settings.get("byte_level")) or "ByteLevel" in types

    @cached_property
    def restarts_at_added_tokens(self) -> bool:
        """Whether a text gives the same ids between two added tokens as it does alone."""
        normalizers = self.components("normalizer") + self.components("piece_normalizer")
        is_plain = self.byte_level and all(own.get("type") == "NFC" for own in normalizers)
        splitters = self.components("pre_tokenizer")
        adds_space = any(own.get("add_prefix_space") or own.get("type") == "Metaspace" for own in splitters)
        looks_round = any(
            token.lstrip or token.rstrip or token.single_word for token in self.added if not token.special
        )
        return is_plain and not adds_space and not looks_round

    @cached_property
    def widths(self) -> npt.NDArray[np.int32]:
        """For each id, how many bytes of normalized text it covers."""
        prefix = self._settings.get("continuing_subword_prefix") or ""
        suffix = self._settings.get("end_of_word_suffix") or ""
        spellings = (token.removeprefix(prefix).removesuffix(suffix) or token for token in self.ids)
        widths = np.zeros(self.size, np.int32)
        widths[list(self.ids.values())] = list(map(len if self.byte_level else _utf8_width, spellings))
        for token in self.added:
            widths[token.id] = len(token.content.encode())
        return widths

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what decides a text's ids, whichever release of `tokenizers` saved the files."""
        vocab = self._vocab
        try:
            merges = msgspec.json.decode(self._file.model.get("merges", b"[]"), type=list[str | tuple[str, str]])
        except msgspec.DecodeError as error:
            raise Error(f"The tokenizer {self.name} has faulty merges: {first_line(error)}.") from None
        if isinstance(vocab, dict):
            content: list[object] = [sorted(vocab, key=vocab.__getitem__), sorted(vocab.values())]
        else:
            # Saving can change a score's last digit.
            scores = np.array([score for _, score in vocab], np.float32)
            content = [[token for token, _ in vocab], scores.tobytes()]
        described = [
            canonical_settings(self._settings | {"type": self.kind, "byte_level": self.byte_level}),
            content,
            [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
            sorted(self.added, key=lambda token: token.id),
            canonical_components([component for stage in _STAGES for component in self.components(stage)]),
        ]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(described))

    def engine_json(
        self, *, hide_special: bool = False, drop_special: bool = False, more: Sequence[AddedToken] = ()
    ) -> bytes:
        """tokenizer.json for an engine to load: it neither cuts, pads nor wraps, and has no dropout.

        Models other than BPE find a special token in their own vocabulary even where added tokens are not matched.
        `hide_special` renames it there. `drop_special` takes the special tokens off the list of added ones,
        and `more` are put on it.
        """
        model = self._file.model
        added = self.added
        vocab = self._vocab
        if hide_special and self.kind != "BPE":
            hidden = {
                text: f"\ufdd0 hidden {token.id} \ufdd0"
                for text, token in self.special.items()
                if len(text) > 1 and not self._is_unknown(token)
            }
            if isinstance(vocab, dict):
                vocab = {hidden.get(token, token): id for token, id in vocab.items()}
            else:
                vocab = [(hidden.get(token, token), score) for token, score in vocab]
            model = model | {"vocab": msgspec.Raw(msgspec.json.encode(vocab))}
            added = [msgspec.structs.replace(one, content=hidden.get(one.content, one.content)) for one in added]
        if drop_special:
            added = [token for token in added if not token.special]
        file = msgspec.structs.replace(self._file, model=model, added_tokens=[*added, *more], post_processor=None)
        return msgspec.json.encode(file if hide_special or drop_special else self._finding_markers(file))

    def _finding_markers(self, file: _TokenizerJson) -> _TokenizerJson:
        """`file`, changed so that its special tokens are found also where no space comes before them.

        Many files of the Llama family mark <s> and </s> as `normalized`, so `tokenizers` finds them only after a space.
        If the tokenizer's class is Llama's, the result gives the ids of transformers 5. Otherwise the flag is cleared.
        """
        if not any(map(self._needs_space, self.markers.values())):
            return file
        tokenizer_class = str(self.config.get("tokenizer_class")).removesuffix("Fast")
        if tokenizer_class in ("LlamaTokenizer", "CodeLlamaTokenizer"):
            # transformers 5 builds this in place of what the file says.
            scheme = "always" if self.config.get("legacy") and tokenizer_class == "LlamaTokenizer" else "first"
            if self.config.get("add_prefix_space") is False:
                scheme = "never"
            spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": False}
            file = msgspec.structs.replace(file, normalizer=None, pre_tokenizer=spaces)
        added = [msgspec.structs.replace(one, normalized=False) if one.special else one for one in file.added_tokens]
        return msgspec.structs.replace(file, added_tokens=added)


def any_of(strings: Collection[str]) -> re.Pattern[str]:
    """A pattern that finds any of the strings, the longest first."""
    return re.compile("|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)")


def _refusal(name: str, data: bytes, error: Exception) -> Error:
    """The error for `data` that did not parse as a tokenizer.json."""
    if advice := conversion_advice(data[:HEAD_BYTES]):
        return Error(f"The {TOKENIZER} of {name} is really {advice}")
    return Error(f"The tokenizer {name} is not a valid {TOKENIZER}: {fault_of(data) or first_line(error)}.")


def _utf8_width(token: str) -> int:
    """The bytes that a token covers, in a vocabulary that spells text as it is and a lone byte as <0x41>."""
    return 1 if _BYTE_TOKEN.fullmatch(token) else len(token.encode())


def _contents(value: object) -> list[str]:
    """The tokens in a config's value: a string, an object with a `content`, or a list of those."""
    items = value if isinstance(value, list) else [value]
    contents = (item.get("content") if isinstance(item, dict) else item for item in items)
    return [content for content in contents if content and isinstance(content, str)]


def _bytes_tokenizer_json() -> bytes:
    return msgspec.json.encode(
        {
            "model": {"type": "bytes", "byte_level": True, "vocab": {chr(id): id for id in range(256)}},
            "added_tokens": [AddedToken(BYTES_EOS_ID, BYTES_EOS, special=True)],
            "role_to_token": {"eos_token": BYTES_EOS},
        }
    )
