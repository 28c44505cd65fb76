"""A manifest of release 1.0 has no checksum, so `verify` compares its values with each other and with other files."""

from collections.abc import Iterator

from wdsbuild import storage
from wdsbuild.dataset.claim import Claim, read_claim
from wdsbuild.dataset.ledger import TokenLedger
from wdsbuild.dataset.manifest import CLAIM, TOKENIZER_FOLDER, Manifest, TokenizerInfo
from wdsbuild.dataset.opened import OpenDataset
from wdsbuild.errors import Error, masked
from wdsbuild.options.fields import TRAIN
from wdsbuild.tokenizing.tokenizer import Tokenizer


def contradictions(dataset: OpenDataset) -> Iterator[str]:
    """Each fault of the manifest of a dataset whose other files are whole."""
    manifest = dataset.manifest
    claim = read_claim(dataset.url)
    yield from _in_totals(manifest)
    if claim:
        yield from _with_claim(manifest, claim)
    if manifest.tokenizer:
        yield from _with_tokenizer(dataset, manifest.tokenizer, checks_ids=claim is None)
    for shard in manifest.shards:
        entry = storage.stat(storage.join(dataset.url, shard.name))
        if entry and entry.size not in (None, shard.bytes):
            yield f"{shard.name} has {entry.size:,} bytes, not as it says"


def _in_totals(manifest: Manifest) -> Iterator[str]:
    tokens = TokenLedger()
    for split in manifest.splits.values():
        if split.subset_of is None and split.layout.kind.in_ledger:
            tokens.add(split.tokens)
    documents = sum(split.documents or 0 for split in manifest.splits.values())
    if tokens != manifest.ledger.tokens or documents != manifest.ledger.documents.kept:
        yield "its splits do not add up to its ledger"
    if manifest.sources and sum(source.samples for source in manifest.sources) != manifest.splits[TRAIN].samples:
        yield "its sources do not add up to its train samples"


def _with_claim(manifest: Manifest, claim: Claim) -> Iterator[str]:
    for name, value in claim.recipe.items():
        if name in manifest.recipe and masked(manifest.recipe[name]) != masked(value):
            yield f"its recipe has another {name} than {CLAIM}"
    if info := manifest.tokenizer:
        stated = {name: getattr(info, name) for name in ("fingerprint", "bos_id", "eos_id", "pad_id", "engine")}
        for (name, value), claimed in zip(stated.items(), [*(claim.tokenizer or "").split(), claim.engine]):
            if str(value) != claimed:
                yield f"its tokenizer has {name}={value}, but {CLAIM} has {claimed}"


def _with_tokenizer(dataset: OpenDataset, info: TokenizerInfo, checks_ids: bool) -> Iterator[str]:
    files = {name: storage.read(storage.join(dataset.url, f"{TOKENIZER_FOLDER}/{name}")) for name in info.files}
    recipe = dataset.manifest.recipe
    bos, eos = ("none", "none") if recipe.get("chat") else (recipe.get("bos"), recipe.get("eos"))
    try:
        tokenizer = Tokenizer.from_files(info.name, files, bos=bos, eos=eos, engine="tokenizers")
    except Error:
        return  # Only release 1.0 took these files, so they show nothing.
    for name in ("vocab_size", "bos_id", "eos_id", "pad_id") if checks_ids else ("vocab_size",):
        if getattr(info, name) != getattr(tokenizer, name):
            yield f"its tokenizer has {name}={getattr(info, name)}, but its files give {getattr(tokenizer, name)}"
