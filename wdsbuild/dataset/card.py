"""README.md: a Hugging Face dataset card. It carries a checksum of itself, which shows whether a user edited it."""

import json
import re

import xxhash

from wdsbuild import storage
from wdsbuild.containers.huggingface.columns import FIELD_DTYPES
from wdsbuild.containers.huggingface.parquet import DEFAULT_CONFIG, Parquet, config_name, split_name
from wdsbuild.dataset.manifest import CARD, Manifest
from wdsbuild.errors import redact

_MARK = "<!-- Written by wdsbuild, which replaces it unless it was edited. Checksum: {} -->"
_MARK_PATTERN = re.compile(_MARK.format("([0-9a-f]{16})").encode())

_FROM_HERE = "From this folder:"

_UNFINISHED_HEAD = """---
configs:
- config_name: "default"
  data_files: "the-build-is-unfinished"
---
"""
_UNFINISHED_BODY = "\n\nThis build is unfinished. Wait for it, or run its command again to resume it.\n"


def render(manifest: Manifest, folder: str, url_prefix: str | None) -> bytes:
    """The card of the dataset in `folder`. Its head lists the shards, or `load_dataset` would take side files for data.

    It names no local folder of its own accord: that may move, and its path means nothing to other readers.
    """
    location = redact(url_prefix or ("." if storage.is_local(folder) else folder))
    tags = "".join(f"- {tag}\n" for tag in manifest.container.tags)
    head = f"---\ntags:\n{tags}{_configs(manifest)}---\n"
    return _with_checksum(head, "\n" + "\n".join(_body(manifest, location)) + "\n")


def relocated(present: bytes, manifest: Manifest, folder: str, url_prefix: str | None) -> bytes:
    """The card `present`, for where the dataset lies now. It stays if it is the user's, or needs no location."""
    rendered = render(manifest, folder, url_prefix)
    needs_no_location = all(_FROM_HERE.encode() in card for card in (present, rendered))
    return present if needs_no_location or not is_unedited(present) else rendered


def is_users(folder: str) -> bool:
    """Whether the folder has a card that its user wrote or edited."""
    present = storage.read_if_there(storage.join(folder, CARD))
    return present is not None and not is_unedited(present)


def mark_unfinished(folder: str) -> None:
    """Write a card that names no shard, unless the card is the user's. `load_dataset` then refuses the folder."""
    if not is_users(folder):
        storage.write(storage.join(folder, CARD), _with_checksum(_UNFINISHED_HEAD, _UNFINISHED_BODY))


def _with_checksum(head: str, body: str) -> bytes:
    checksum = xxhash.xxh3_64_hexdigest((head + body).encode())
    return (head + _MARK.format(checksum) + body).encode()


def is_unedited(card: bytes) -> bool:
    """Whether wdsbuild wrote every byte of `card`."""
    mark = _MARK_PATTERN.search(card)
    if mark is None:
        return False
    return xxhash.xxh3_64_hexdigest(card[: mark.start()] + card[mark.end() :]) == mark[1].decode()


def advice(card: bytes, manifest: Manifest) -> str:
    """What the owner of a card that is kept should know."""
    configs = _configs(manifest)
    if configs.rstrip().encode() in card:
        return "Its figures may be out of date."
    return f"For load_dataset to find the shards, its YAML head needs:\n{configs.rstrip()}"


def _configs(manifest: Manifest) -> str:
    if not manifest.container.suits_load_dataset:
        return ""
    sections = []
    for config, names in _splits_by_config(manifest).items():
        # load_dataset keys its cache by the folder's last name and the config, and not by the files.
        sections += [f'- config_name: "{config}"', f'  description: "Content {_fingerprint(manifest, names)}"']
        sections.append("  data_files:")
        for name in names:
            stem, _, ending = manifest.splits[name].shards[0].name.rpartition("000000")
            sections.append(f"  - split: {json.dumps(split_name(name))}")
            sections.append(f"    path: {json.dumps(stem + '[0-9]' * 6 + ending)}")
    return "\n".join(["configs:", *sections, *_features(manifest), ""])


def _features(manifest: Manifest) -> list[str]:
    """The types of the fields in tar shards. load_dataset would guess them from five samples, which may have nulls."""
    fields = manifest.splits[manifest.main_split].layout.field_types
    if not fields or isinstance(manifest.container, Parquet):
        return []
    struct = [{"name": name, "dtype": FIELD_DTYPES[kind]} for name, kind in fields.items()]
    features: list[object] = [{"name": name, "dtype": "string"} for name in ("txt", "__key__", "__url__")]
    features.append({"name": "json", "struct": struct})
    return [
        "dataset_info:",
        f'- config_name: "{DEFAULT_CONFIG}"',
        f"  features: {json.dumps(features, ensure_ascii=False)}",
    ]


def _fingerprint(manifest: Manifest, splits: list[str]) -> str:
    """A hash of what these splits hold."""
    words = []
    for name in splits:
        split = manifest.splits[name]
        words += [*manifest.container.contents(split.layout), *(shard.content_xxh3 for shard in split.shards)]
    return xxhash.xxh3_64_hexdigest(" ".join(words).encode())


def _splits_by_config(manifest: Manifest) -> dict[str, list[str]]:
    """The splits of one config must have the same columns, and raw records do not. Empty splits cannot be loaded."""
    main_format = manifest.splits[manifest.main_split].layout.format
    configs: dict[str, list[str]] = {DEFAULT_CONFIG: []}
    for name, split in manifest.splits.items():
        if isinstance(manifest.container, Parquet):
            config = config_name(name, split.layout)
        else:
            config = DEFAULT_CONFIG if split.layout.format == main_format else name
        if split.shards:
            configs.setdefault(config, []).append(name)
    if not configs[DEFAULT_CONFIG]:  # Without a default, load_dataset demands a config's name.
        configs[DEFAULT_CONFIG] = next((names for names in configs.values() if names), [])
    return configs


def _body(manifest: Manifest, location: str) -> list[str]:
    rows = [
        f"| {name} | {split.samples:,} | {split.tokens.written:,} {split.layout.unit} | {len(split.shards):,} "
        f"| {', '.join(manifest.container.contents(split.layout))} |"
        for name, split in manifest.splits.items()
    ]
    return [
        "",
        f"# {manifest.container.title}",
        "",
        f"Made from {manifest.ledger.documents.kept:,} documents. `manifest.json` has the recipe, the tokenizer, "
        "the checksums and the ledger.",
        "",
        f"| split | samples | size | shards | {'members' if 'webdataset' in manifest.container.tags else 'columns'} |",
        "|---|--:|--:|--:|---|",
        *rows,
        "",
        # As an indented block of code, in which Markdown reads no markup.
        *(f"    {entry.line}" for entry in manifest.curation),
        *[""] * bool(manifest.curation),
        _FROM_HERE if location == "." else "Load it with:",
        "",
        "```python",
        *manifest.loading_lines(location),
        "```",
    ]
