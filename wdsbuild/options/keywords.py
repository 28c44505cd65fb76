"""The options as typed keywords, which an editor completes.

None always counts as not given. Sizes and counts may also be strings such as "500MB" and "10B".
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict

Location = str | os.PathLike[str]
"""A path or a URL."""


class _Table(Protocol):
    def to_batches(self) -> Iterable[object]: ...


class _LmReader(Protocol):
    def stream_data(self) -> Iterable[object]: ...


Inputs = Location | Iterable[object] | _Table | _LmReader
"""A path, folder, glob, URL or `hf:` name, a list of those, a table, or an iterable of strings or records."""

_Function = str | Callable[[dict[str, Any]], object]


# tools/make_reference.py writes the rest of this file from the table of the options.


class ReaderKeywords(TypedDict, total=False):
    text_key: str | None
    encoding: str | None
    separator: str | None
    include: str | Sequence[str] | None
    extract: Literal["resiliparse", "trafilatura"] | None
    clean: str | Sequence[str] | None
    tag: str | Sequence[str] | None
    min_chars: int | None
    on_error: Literal["stop", "skip"] | None
    where: str | Sequence[str] | None
    transform: _Function | Sequence[_Function] | None
    decontaminate: Inputs | None
    ngram: int | None
    limit: int | str | None


class StreamKeywords(ReaderKeywords, total=False):
    bos: str | None
    eos: str | None
    allow_special: bool | None
    fim: float | None
    fim_tokens: str | None
    engine: Literal["auto", "tokenizers", "gigatoken"] | None
    split_seed: int | None


class TokenizeKeywords(TypedDict, total=False):
    config: Location | None
    tokenizer: Location | None
    debug: bool | None
    split_seed: int | None
    limit: int | str | Sequence[int | str] | Mapping[str, int | str] | None
    bos: str | None
    eos: str | None
    allow_special: bool | None
    fim: float | None
    fim_tokens: str | None
    chat: bool | None
    chat_template: Location | None
    template: str | None
    completion: str | None
    system_prompt: str | None
    train_on: Literal["all", "assistant", "last"] | None
    preference: bool | None
    split_turns: bool | None
    template_var: str | Sequence[str] | Mapping[str, object] | None
    field: str | Sequence[str] | Mapping[str, str] | None
    near_dedup: bool | None
    text_key: str | None
    id_key: str | None
    keep: str | Sequence[str] | None
    encoding: str | None
    separator: str | None
    include: str | Sequence[str] | None
    extract: Literal["resiliparse", "trafilatura"] | None
    clean: str | Sequence[str] | None
    tag: str | Sequence[str] | None
    min_chars: int | None
    on_error: Literal["stop", "skip"] | None
    where: str | Sequence[str] | None
    transform: _Function | Sequence[_Function] | None
    decontaminate: Inputs | None
    ngram: int | None
    overwrite: bool | None
    fresh: bool | None
    accept_changes: bool | None
    workers: int | None
    backend: Literal["mp", "ray"] | None
    ray_address: str | None
    engine: Literal["auto", "tokenizers", "gigatoken"] | None
    memory: int | str | None
    flush_every: int | None
    quiet: bool | None


class BuildKeywords(TokenizeKeywords, total=False):
    seq_len: int | None
    validation_frac: float | None
    seed: int | None
    validation_tokens: int | str | None
    validation_by_source: bool | None
    group_by: str | None
    after: Location | Sequence[Location] | None
    exclude: Location | Sequence[Location] | None
    subset: str | Sequence[str] | Mapping[str, str] | None
    raw: str | Sequence[str] | None
    pack: Literal["concat", "best-fit", "no-wrap", "pad", "none"] | None
    remainder: Literal["drop", "pad"] | None
    pad_side: Literal["left", "right"] | None
    boundaries: bool | None
    concat_text: int | None
    too_long: Literal["drop", "truncate"] | None
    shuffle: bool | None
    dedup: bool | None
    similarity: float | None
    repeat: str | float | None
    max_tokens: int | str | None
    max_epochs: float | None
    format: Literal["npy", "pth", "open-lm", "megatron", "mds", "mds-bytes", "arrow", "parquet"] | None
    compression: Literal["gzip", "zstd", "none"] | None
    max_count: int | str | None
    max_size: int | str | None
    shards: int | None
    prefix: str | None
    split: str | Sequence[str] | Mapping[str, Inputs | Mapping[str, object]] | None
    mix: str | Sequence[str | Mapping[str, object]] | Mapping[Location, float] | Mapping[str, float] | None
    dry_run: bool | None
    url_prefix: Location | None
    work_dir: Location | None
