"""The files beside the shards that other people's readers need. All follow from the manifest."""

import json
from collections.abc import Iterator

from wdsbuild import storage
from wdsbuild.errors import redact
from wdsbuild.options.fields import TRAIN
from wdsbuild.shards.manifest import Manifest, pretty

CARD_MARK = "<!-- Written by wdsbuild. Remove this line to keep your own changes. -->"


def index_names(split: str, format: str, compression: str) -> tuple[str, str | None, str | None]:
    """A split's list of URLs and, where those readers can use the shards, its wids index and open_lm manifest."""
    wids = f"{split}.wids.json" if compression == "none" else None
    open_lm = "manifest.jsonl" if split == TRAIN else f"{split}.manifest.jsonl"
    return f"{split}.index", wids, open_lm if format == "open-lm" else None


def indexes(manifest: Manifest, location: str) -> Iterator[tuple[str, bytes]]:
    """`location` is where the shards are served from."""
    for name, split in manifest.splits.items():
        urls, wids, open_lm = index_names(name, manifest.recipe["format"], manifest.recipe["compression"])
        yield urls, _lines([storage.join(redact(location), shard.name) for shard in split.shards])
        if wids and split.shards:
            shards = [{"url": shard.name, "nsamples": shard.samples, "filesize": shard.bytes} for shard in split.shards]
            yield wids, pretty({"wids_version": 1, "name": name, "shardlist": shards})
        if open_lm:
            rows = [
                {"shard": shard.name.removesuffix(".tar"), "num_sequences": shard.samples} for shard in split.shards
            ]
            yield open_lm, _lines([json.dumps(row) for row in rows])


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def main_split(manifest: Manifest) -> str:
    return TRAIN if TRAIN in manifest.splits else next(iter(manifest.splits))


def loading_lines(manifest: Manifest, location: str) -> list[str]:
    arguments = f"{redact(location)!r}, split={main_split(manifest)!r}"
    return [
        "import wdsbuild",
        f"batches = wdsbuild.Loader({arguments}, batch_size=8)",
        f"samples = wdsbuild.webdataset({arguments})  # a stock wds.WebDataset",
    ]


def card(manifest: Manifest) -> bytes:
    """A Hugging Face dataset card. Its head lists the shards, or `load_dataset` would take side files for data."""
    main = manifest.splits[main_split(manifest)].layout
    configs: dict[str, list[str]] = {"default": []}
    for name, split in manifest.splits.items():
        if split.shards:
            # The splits of one config must have the same members, and raw records do not.
            files = configs.setdefault("default" if split.layout.format == main.format else name, [])
            stem, _, ending = split.shards[0].name.rpartition("000000")
            split_name = name.replace("-", "_")
            files += [f"  - split: {json.dumps(split_name)}", f"    path: {json.dumps(stem + '[0-9]' * 6 + ending)}"]
    head = [line for name, files in configs.items() for line in (f'- config_name: "{name}"', "  data_files:", *files)]
    rows = [
        f"| {name} | {split.samples:,} | {split.tokens.written:,} {split.layout.unit} | {len(split.shards):,} "
        f"| {', '.join(member.suffix for member in split.layout.members)} |"
        for name, split in manifest.splits.items()
    ]
    return _lines(
        [
            *("---", "tags:", "- webdataset", "- wdsbuild", "configs:", *head, "---", CARD_MARK, ""),
            *("# WebDataset shards", ""),
            f"Made from {manifest.ledger.documents.kept:,} documents. `manifest.json` has the recipe, the tokenizer, "
            "the checksums and the ledger.",
            *("", "| split | samples | size | shards | members |", "|---|--:|--:|--:|---|", *rows, ""),
            *("From this folder:", "", "```python", *loading_lines(manifest, "."), "```"),
        ]
    )
