"""What a build and its work files are known by. Saved work is reused only under the same key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from wdsbuild import storage
from wdsbuild.containers.base import Container
from wdsbuild.dataset.claim import STORE, Claim, FileClaim, SourceClaim, pattern_like, shard_patterns
from wdsbuild.dataset.manifest import CARD, CLAIM, MANIFEST, RUN, TOKENIZER_FOLDER, as_dict, recorded_reading
from wdsbuild.dataset.provenance import index as provenance
from wdsbuild.dataset.provenance.funnel import FUNNEL
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import UsageError, masked, redact
from wdsbuild.fingerprints import digest, unrepeatable
from wdsbuild.options.option import Stage
from wdsbuild.options.table import OPTIONS, Recipe
from wdsbuild.pipeline.config import RECIPE
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.source import Source
from wdsbuild.read.files import InputFile
from wdsbuild.read.find.ours import SECTION_FOLDER, SECTION_TABLE
from wdsbuild.read.formats.html import extractor_identity
from wdsbuild.read.pages import may_hold_pages, uses_extractor
from wdsbuild.read.parser import Parser
from wdsbuild.read.parts import parts_of
from wdsbuild.store.manifest import OpenStore
from wdsbuild.store.section import STORE_VERSION
from wdsbuild.store.work_units import FileGroup, group_files
from wdsbuild.version import __version__

_MOST_PARTED_FILES = 1024
"""A file with a smaller share of the input is left whole: there are enough of those to keep workers busy."""


def claim_of(job: Job, container: Container) -> Claim:
    """The build's identity, but for its engine."""
    recipe = job.recipe
    splits = [*job.splits, *recipe.subset]
    options = _without_locations(as_dict(recipe.values()))
    options["after"] = [dataset.fingerprint for dataset in job.earlier if not dataset.is_excluded]
    options["exclude"] = [dataset.fingerprint for dataset in job.earlier if dataset.is_excluded]
    stems = [container.stem(split, recipe.prefix) for split in splits]
    caches = [pattern for stem in stems for pattern in container.cache_patterns(stem)]
    side_files = [name for split in splits for name in container.side_file_names(split)]
    if container.has_split_folders:
        _refuse_taken_names(splits, side_files, container.format)
    return Claim(
        fingerprint="",
        recipe=masked(options),
        tokenizer=_tokenizer_identity(job.tokenizer) if job.tokenizer else None,
        template=_templates_identity(job.sources),
        engine=None,
        side_files=[*side_files, *tokenizer_copies(job.tokenizer), provenance.INDEX, FUNNEL],
        inputs=[_source_claim(source, recipe) for source in job.sources],
        shard_patterns=shard_patterns(container, stems),
        side_patterns=[*(pattern_like(name.format(0)) for name in provenance.NUMBERED_FILES), *caches],
        folders=[*container.folders(splits), TOKENIZER_FOLDER, *provenance.FOLDERS],
    )


def store_claim_of(job: Job, copies: Iterable[str]) -> Claim:
    """The identity of the store that `tokenize` makes, but for its engine. `copies` are the files that it copies."""
    assert job.tokenizer is not None
    recipe = job.recipe
    return Claim(
        fingerprint="",
        recipe=masked(_without_locations(store_options(recipe))),
        tokenizer=_tokenizer_identity(job.tokenizer),
        template=_templates_identity(job.sources),
        engine=None,
        side_files=[SECTION_TABLE, RUN, *copies],
        inputs=[_source_claim(source, recipe) for source in job.sources],
        folders=[SECTION_FOLDER, TOKENIZER_FOLDER],
        kind=STORE,
    )


def store_options(recipe: Recipe) -> dict[str, object]:
    """Those of a recipe's options that decide a store's content."""
    return as_dict(recipe.values(Stage.READ, Stage.ENCODE))


def _without_locations(options: Mapping[str, object]) -> dict[str, object]:
    """A tokenizer, a template or a dataset is known by its content, not by where it was found."""
    return {name: value for name, value in options.items() if not OPTIONS[name].is_location}


def tokenizer_copies(tokenizer: Tokenizer | None) -> dict[str, bytes]:
    """The tokenizer's files, by their names in the output folder."""
    files = tokenizer.vocabulary.files if tokenizer else {}
    return {f"{TOKENIZER_FOLDER}/{name}": data for name, data in files.items()}


def file_groups(sources: Sequence[Source], claim: Claim) -> list[FileGroup]:
    """The groups that tasks tokenize. Their keys cover reading, steps and encoding, and nothing later."""
    encoding = digest(__version__, claim.tokenizer, claim.engine)
    groups = []
    least_parted = sum(file.size or 0 for source in sources for file in source.files) // _MOST_PARTED_FILES
    for number, (source, claimed) in enumerate(zip(sources, claim.inputs)):
        # Limits decide what is read. One on a split also depends on which documents go there.
        limits = source.limits and (source.limits.most, source.route.splits, source.route.share)
        options = _without_locations(source.recipe.values(Stage.ENCODE))
        encoder = type(source.encoder).__name__, source.encoder.columns, source.encoder.template_fingerprint, options
        key = digest(encoding, STORE_VERSION, number, claimed.reading, claimed.steps, limits, encoder)
        identities = (own for one, own in zip(source.inputs, claimed.files) if isinstance(one, InputFile))
        for stores_before, run in enumerate(source.runs):
            for files in [run] if source.limits and run else group_files(run):
                # With the whole names, since two files may agree in base name, size and stamp.
                group_key = digest(key, [(file.name, next(identities)) for file in files])
                if any(map(may_hold_pages, files)):  # Pages may lie deep within an archive, unknown to the claim.
                    group_key = digest(group_key, extractor_identity(source.parser.reading.extract))
                whole = FileGroup(group_key, number, files, source.limits, stores_before)
                groups += _in_parts(whole, source.parser, least_parted)
    return groups


def _in_parts(group: FileGroup, parser: Parser, least_bytes: int) -> list[FileGroup]:
    """The group; or if it ends with a huge file that has parts, a group for each of them."""
    *others, last = group.files
    parts = [] if group.limits or (last.size or least_bytes) < least_bytes else parts_of(last, parser)
    if len(parts) < 2:
        return [group]
    own = [replace(group, key=digest(group.key, len(parts), part.part), files=[part]) for part in parts]
    return [replace(group, key=digest(group.key, "before"), files=others), *own] if others else own


def _refuse_taken_names(splits: Sequence[str], side_files: Sequence[str], format: str) -> None:
    """Refuse a split whose folder would have the name of something else in the dataset. Some disks ignore case."""
    own = (MANIFEST, CLAIM, RUN, CARD, RECIPE, TOKENIZER_FOLDER, *provenance.FOLDERS, *side_files)
    taken = {name.lower(): name for name in own}
    for split in splits:
        if name := taken.get(split.lower()):
            raise UsageError(
                f"--format {format} gives each split a folder, but a dataset uses the name {name} for itself. "
                f"Give the split {split!r} another name."
            )


def _templates_identity(sources: Sequence[Source]) -> str | None:
    fingerprints = [source.encoder.template_fingerprint for source in sources]
    return fingerprints[0] if len(set(fingerprints)) == 1 else digest(fingerprints)


def _tokenizer_identity(tokenizer: Tokenizer) -> str:
    return f"{tokenizer.fingerprint} {tokenizer.bos_id} {tokenizer.eos_id} {tokenizer.pad_id}"


def _source_claim(source: Source, recipe: Recipe) -> SourceClaim:
    files = [_store_claim(one) if isinstance(one, OpenStore) else _file_claim(one) for one in source.inputs]
    own_options = as_dict(source.differences_from(recipe))
    reading = as_dict(recorded_reading(source.parser.reading))
    if uses_extractor(source.files, source.parser):
        reading["extract"] = extractor_identity(source.parser.reading.extract)
    return SourceClaim(
        source.split,
        source.weight,
        reading,
        files,
        [*source.parser.fingerprints, *(source.filters.fingerprints if source.filters else ())],
        name=redact(source.given_name or ""),
        own_split=source.route.held_out if recipe.validation_by_source else None,
        options=masked(_without_locations(own_options)),
    )


def _store_claim(store: OpenStore) -> FileClaim:
    """A store is known by its content, so that it can be moved."""
    fingerprint = store.tokens.fingerprint
    return f"token store {fingerprint[:8]}", store.tokens.total("size"), fingerprint


def _file_claim(file: InputFile) -> FileClaim:
    stamp = file.stamp
    if stamp is not None and file.url and not storage.is_local(file.url):
        # A server's stamp says little: it may be only a time, or missing.
        evidence = stamp or (file.size is not None and next(storage.stream(file.url), b"empty"))
        stamp = digest(redact(file.url), evidence) if evidence else None
    if stamp is None:
        stamp = unrepeatable()
    name = file.tree_path or (storage.basename(file.url) if file.url else file.name)
    # Its partitions are fields of its records, so their values and types are part of what it is.
    name = "".join(f"{key}={value!r}/" for key, value in file.partitions.items()) + name
    return name.encode(errors="backslashreplace").decode(), file.size, stamp
