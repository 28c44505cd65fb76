"""Finds a job's inputs. That comes before its options are resolved, since stores and file names bring options."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from wdsbuild import storage
from wdsbuild.dataset.earlier import open_earlier
from wdsbuild.dataset.output import work_url
from wdsbuild.errors import UsageError, listing
from wdsbuild.options.parsing import Given, parse
from wdsbuild.options.table import TRAIN, Reading, flag_of, tokenize_options
from wdsbuild.pipeline import inherit
from wdsbuild.pipeline.inherit import validation_brought
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.source import Input, Source, naming
from wdsbuild.read import corpus
from wdsbuild.read.code import LeftOutFiles
from wdsbuild.read.files import InputFile, by_origin
from wdsbuild.read.find.ours import StoreFolder
from wdsbuild.read.find.paths import Missing, identity, within
from wdsbuild.read.parser import ALL
from wdsbuild.read.splits import shell_words, shortened
from wdsbuild.store.manifest import OpenStore

_Listed = tuple[list[InputFile], list[str]]
"""A source's files, and the names of those that are passed over."""


def find_for_build(job: Job) -> None:
    """Find the files, stores and earlier datasets, and add the options that those bring."""
    given = job.given
    work = work_url(job.out, given.get("work_dir"))
    if storage.is_http(job.out) or storage.is_http(work):
        raise UsageError("HTTP can only be read. Build into a folder or s3://, and pass the address as --url-prefix.")
    if storage.is_hub(work) or (storage.is_hub(job.out) and not storage.is_local(work)):
        raise UsageError("The hub takes only finished output, from a disk. Pass a local folder as --work-dir.")
    implied = _find_sources(job, {"--out": job.out, "--work-dir": work})

    for source in job.sources:
        with naming(source.table):
            for store in source.stores:
                inherit.check_reading(store, source, given, text_anywhere=job.has_text)
    brought = inherit.options_brought(job.sources, given)
    job.earlier = open_earlier(given.get("after", ()), given.get("exclude", ()))
    store_seed = job.stores[0].manifest.options["split_seed"] if job.stores else None
    job.given = given | implied | brought | validation_brought(job.earlier, job.sources, given, store_seed)


def _find_sources(job: Job, own_folders: Mapping[str, str]) -> Given:
    """Give each source its inputs. If their names give splits, make a source of each, and return that --split."""
    with _blaming_recipe(job):
        listed = [_find(source, job.given, own_folders) for source in job.sources]
    _keep_out_of_train(job.sources, listed)
    for source, (files, passed_over) in zip(job.sources, listed):
        with naming(source.table):
            corpus.refuse_wrong_files(files, passed_over, (job.given | source.options).get("separator"))
            if splits := _named_splits(source, files, job.given):  # Then this is the call's only source.
                paths = corpus.split_inputs(splits)
                job.sources = [
                    Source(own[0] if len(own) == 1 else own, split, inputs=_opened(own_files, own_folders))
                    for (split, own), own_files in zip(paths.items(), splits.values())
                ]
                job.sources[0].passed_over = passed_over
                job.progress.say(
                    f"The files' names give the splits, so none is drawn at random: {corpus.call_for(splits)}"
                )
                return parse({"split": paths}, ["split"])
            source.inputs = _opened(files, own_folders)
            source.passed_over = passed_over
    return {}


def find_for_store(job: Job) -> None:
    """Find the files of `tokenize`. It has one source, whose documents are not routed yet."""
    _refuse_build_options(job.given)
    if storage.is_http(job.out):
        raise UsageError("HTTP can only be read. Write the store into a folder or s3://.")
    (source,) = job.sources
    with _blaming_recipe(job):
        files, source.passed_over = corpus.find_corpus(source.given, Reading.of(job.given), exclude=[job.out])
    if stores := [file.name for file in files if isinstance(file, StoreFolder)]:
        raise UsageError(f"{stores[0]} is a token store already. `wdsbuild build` takes it, also beside other inputs.")
    separator = job.given.get("separator")
    corpus.refuse_wrong_files(files, source.passed_over, separator)
    corpus.refuse_splits(files, separator, "a store", lambda paths: f"wdsbuild tokenize {shell_words(paths)}")
    source.inputs = list(corpus.as_corpus(files))
    job.given = job.given | {"validation_frac": 0.0}


def _refuse_build_options(given: Given) -> None:
    for name in given:
        if name not in tokenize_options():
            hint = " To seed the routing into splits, pass --split-seed here." if name == "seed" else ""
            raise UsageError(
                f"{flag_of(name)} is no option of `tokenize`. Pass it to `wdsbuild build`, with the store.{hint}"
            )
    if given.get("tokenizer") == "none":
        raise UsageError("A store holds tokens. For shards of text, pass --tokenizer none to `wdsbuild build`.")
    if given.get("limit", {}).keys() - {ALL}:
        raise UsageError("A store has no splits. Pass --limit N here, or --limit SPLIT=N to `wdsbuild build`.")


@contextmanager
def _blaming_recipe(job: Job) -> Iterator[None]:
    """Under a recipe.toml, make the error about a missing input say how to go on."""
    try:
        yield
    except Missing as error:
        if job.config and job.config.stamps:
            error.args = (
                f"{error} If {job.config.name} names it and it has moved, replace that path throughout a copy of "
                "the file.",
            )
        raise


def _find(source: Source, given: Given, own_folders: Mapping[str, str]) -> _Listed:
    """No input is looked for in the folders that the build writes in."""
    with naming(source.table):
        return corpus.find_corpus(source.given, Reading.of(given | source.options), list(own_folders.values()))


def _keep_out_of_train(sources: Sequence[Source], listed: Sequence[_Listed]) -> None:
    """Pass over the files of other given splits where a folder or a pattern of train has reached them too."""
    held_out = {
        identity(file.url): source.split
        for source, (files, _) in zip(sources, listed)
        for file in files
        if file.url and source.split not in (TRAIN, None)
    }
    for source, (files, passed_over) in zip(sources, listed):
        if source.split != TRAIN or not held_out:
            continue
        reached = [file.url if file.found_in or file.tree_path else None for file in files]
        splits = [held_out.get(identity(url)) if url else None for url in reached]
        # One input that is given for both splits was meant so.
        if not all(split for file, split in zip(files, splits) if not isinstance(file, LeftOutFiles)):
            passed_over += [f"{file.name} (in the split {split})" for file, split in zip(files, splits) if split]
            files[:] = [file for file, split in zip(files, splits) if not split]


def _named_splits(source: Source, files: list[InputFile], given: Given) -> dict[str | None, list[InputFile]]:
    """The splits that the names of a source's files give, if they give several. Refuses them where they cannot hold."""
    separator = (given | source.options).get("separator")
    if source.weight is not None:
        corpus.refuse_splits(files, separator, "a source of a mix", lambda paths: _mix_call(paths, source))
        return {}
    if source.split in dict(given.get("split", ())):
        # To name a file for a split is to say that it belongs there. A folder or a pattern says no such thing.
        for found_in, group in by_origin(files).items():
            _refuse_in_one_split(source, corpus.by_split(group, separator) if found_in else {})
        return {}
    splits = corpus.by_split(files, separator)
    if source.split:
        _refuse_in_one_split(source, splits)
    if None in splits:
        others = listing((file.name for file in splits[None]), 3)
        rest = f"Add --split {TRAIN}=FILE for each of {others} that is wanted. " if TRAIN in splits else ""
        raise UsageError(f"{corpus.describe(splits)}. {rest}Say where each belongs: {corpus.call_for(splits)}")
    for name in ("validation_frac", "validation_tokens"):
        if splits and given.get(name):
            first = shell_words(next(iter(corpus.split_inputs(splits).values())))
            raise UsageError(
                f"{corpus.describe(splits)}. Given splits are not routed, so leave {flag_of(name)} out; "
                f"or to hold out a part of one split, name only its files: {first}"
            )
    return splits


def _refuse_in_one_split(source: Source, splits: dict[str | None, list[InputFile]]) -> None:
    if splits:
        raise UsageError(
            f"{corpus.describe(splits)}, and all would go to the split {source.split}. "
            f"Name each split's files, as in: {corpus.call_for(splits)}"
        )


def _mix_call(paths: list[str], source: Source) -> str:
    if len(paths) == 1 and not source.table:
        return "--mix " + shell_words([f"{paths[0]}={source.weight:g}"])
    return f"input = [{shortened([json.dumps(path) for path in paths], ', ')}] in its [[mix]] table of a --config"


def _opened(files: Sequence[InputFile], own_folders: Mapping[str, str]) -> list[Input]:
    """One source's files, with its stores opened. `own_folders` are those that the build writes in, by their flags."""
    found: list[Input] = []
    for file in corpus.as_corpus(files):
        if isinstance(file, StoreFolder) and file.url:
            for flag, folder in own_folders.items():
                if within(folder, [file.url]):
                    raise UsageError(f"{flag} is inside the store {file.name}, which a build only reads. Move it out.")
            found.append(OpenStore.at(file.url, file.name))
        else:
            found.append(file)
    return found
