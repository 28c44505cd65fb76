"""A call, with its inputs found. They are found before the options are settled, since a store brings options."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wdsbuild import storage
from wdsbuild.dataset.output import work_url
from wdsbuild.errors import UsageError, listing
from wdsbuild.inputs import corpus
from wdsbuild.inputs.files import InputFile, by_origin
from wdsbuild.inputs.find.given import find_files
from wdsbuild.inputs.find.ours import StoreFolder
from wdsbuild.inputs.find.paths import identity, within
from wdsbuild.inputs.limits import ALL
from wdsbuild.inputs.splits import shell_words, shortened
from wdsbuild.options.fields import TRAIN, flag_of, tokenize_options
from wdsbuild.options.parsing import Given, parse
from wdsbuild.options.resolve import Settings, resolve
from wdsbuild.options.sources import GivenSource, naming
from wdsbuild.pipeline import agreement
from wdsbuild.pipeline.earlier import Earlier, open_earlier, validation_brought
from wdsbuild.store.opened import OpenStore

Input = InputFile | OpenStore
_Listed = tuple[list[InputFile], list[str]]
"""A source's files, and the names of those that are passed over."""


@dataclass(frozen=True)
class Found:
    """What one source's inputs stand for."""

    inputs: list[Input]
    """In reading order."""
    passed_over: list[str]

    @property
    def files(self) -> list[InputFile]:
        return [one for one in self.inputs if isinstance(one, InputFile)]

    @property
    def stores(self) -> list[OpenStore]:
        return [one for one in self.inputs if isinstance(one, OpenStore)]

    @property
    def runs(self) -> list[list[InputFile]]:
        """The files before each store, and then those after the last. A run may be empty."""
        runs: list[list[InputFile]] = [[]]
        for one in self.inputs:
            if isinstance(one, OpenStore):
                runs.append([])
            else:
                runs[-1].append(one)
        return runs


@dataclass(frozen=True)
class Call:
    settings: Settings
    found: list[Found]
    """For each source."""
    named: frozenset[str]
    """The options that the user gave, and that no store or default did."""
    notes: tuple[str, ...] = ()
    """What the user is told of how the inputs were understood."""
    earlier: Sequence[Earlier] = ()

    @property
    def stores(self) -> list[OpenStore]:
        return [store for found in self.found for store in found.stores]

    @property
    def input_names(self) -> list[str]:
        """The base name of each file and store."""
        return [storage.basename(one.url) if one.url else one.name for found in self.found for one in found.inputs]


def build_call(inputs: object, out: object, options: Mapping[str, object]) -> Call:
    """Check a call of `build`, and add the options that its stores bring, and the splits that its files name."""
    found: list[Found] = []
    named: set[str] = set()
    notes: list[str] = []
    earlier: list[Earlier] = []

    def complete(sources: list[GivenSource], out: str, given: Given) -> Given:
        named.update(given)
        out = storage.absolute(out)
        work = work_url(out, given.get("work_dir"))
        if storage.is_http(out) or storage.is_http(work):
            raise UsageError(
                "HTTP can only be read. Build into a folder or s3://, and pass the address as --url-prefix."
            )
        if storage.is_hub(work) or (storage.is_hub(out) and not storage.is_local(work)):
            raise UsageError("The hub takes only finished output, from a disk. Pass a local folder as --work-dir.")
        own_folders = {"--out": out, "--work-dir": work}
        implied: Given = {}
        listed = [_find(source, own_folders) for source in sources]
        _keep_out_of_train(sources, listed)
        for source, (files, passed_over) in zip(list(sources), listed):
            with naming(source.table):
                corpus.refuse_wrong_files(files, passed_over, (given | source.options).get("separator"))
                splits = _named_splits(source, files, given)
                for number, own_files in enumerate(splits.values() or [files]):
                    found.append(Found(_opened(own_files, own_folders), [] if number else passed_over))
            if splits:  # Then this is the call's only source.
                inputs = corpus.split_inputs(splits)
                implied = parse({"split": inputs}, ["split"])
                sources[:] = [GivenSource(own[0] if len(own) == 1 else own, split) for split, own in inputs.items()]
                notes.append(f"The files' names give the splits, so none is drawn at random: {corpus.call_for(splits)}")
        has_text = any(own.files for own in found)
        for source, own in zip(sources, found):
            with naming(source.table):
                for store in own.stores:
                    agreement.check_reading(store, source, given, text_beside=bool(own.files), text_anywhere=has_text)
        brought = agreement.options_brought([(source, own.stores) for source, own in zip(sources, found)], given)
        earlier.extend(open_earlier(given.get("after", ()), given.get("exclude", ())))
        store_seed = next((store.manifest.options["split_seed"] for own in found for store in own.stores), None)
        return implied | brought | validation_brought(earlier, sources, given, store_seed)

    settings = resolve(inputs, out, options, complete)
    return Call(settings, found, frozenset(named), tuple(notes), earlier)


def tokenize_call(inputs: object, out: object, options: Mapping[str, object]) -> Call:
    """Check a call of `tokenize`. It has one source, whose documents are not routed yet."""

    def complete(sources: list[GivenSource], out: str, given: Given) -> Given:
        _refuse_build_options(given)
        if given.get("tokenizer") == "none":
            raise UsageError("A store holds tokens. For shards of text, pass --tokenizer none to `wdsbuild build`.")
        if given.get("limit", {}).keys() - {ALL}:
            raise UsageError("A store has no splits. Pass --limit N here, or --limit SPLIT=N to `wdsbuild build`.")
        return {"validation_frac": 0.0}

    if inputs is None and not options.get("config"):
        raise UsageError("No input was given. Name files, folders or URLs.")
    settings = resolve(inputs, out, options, complete)
    if storage.is_http(settings.out):
        raise UsageError("HTTP can only be read. Write the store into a folder or s3://.")
    files, passed_over = find_files(settings.sources[0].inputs, exclude=[storage.absolute(settings.out)])
    if stores := [file.name for file in files if isinstance(file, StoreFolder)]:
        raise UsageError(f"{stores[0]} is a token store already. `wdsbuild build` takes it, also beside other inputs.")
    separator = settings.sources[0].reading.separator
    corpus.refuse_wrong_files(files, passed_over, separator)
    corpus.refuse_splits(files, separator, "a store", lambda paths: f"wdsbuild tokenize {shell_words(paths)}")
    return Call(settings, [Found(list(corpus.as_corpus(files)), passed_over)], frozenset(options))


def _refuse_build_options(given: Given) -> None:
    for name in given:
        if name not in tokenize_options():
            hint = " To seed the routing into splits, pass --split-seed here." if name == "seed" else ""
            raise UsageError(
                f"{flag_of(name)} is no option of `tokenize`. Pass it to `wdsbuild build`, with the store.{hint}"
            )


def _find(source: GivenSource, own_folders: Mapping[str, str]) -> _Listed:
    """No input is looked for in the folders that the build writes in."""
    with naming(source.table):
        return find_files(source.inputs, exclude=list(own_folders.values()))


def _keep_out_of_train(sources: Sequence[GivenSource], listed: Sequence[_Listed]) -> None:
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
        splits = [held_out.get(identity(file.url)) if file.url and file.found_in else None for file in files]
        if not all(splits):  # One input that is given for both splits was meant so.
            passed_over += [f"{file.name} (in the split {split})" for file, split in zip(files, splits) if split]
            files[:] = [file for file, split in zip(files, splits) if not split]


def _named_splits(source: GivenSource, files: list[InputFile], given: Given) -> dict[str | None, list[InputFile]]:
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


def _refuse_in_one_split(source: GivenSource, splits: dict[str | None, list[InputFile]]) -> None:
    if splits:
        raise UsageError(
            f"{corpus.describe(splits)}, and all would go to the split {source.split}. "
            f"Name each split's files, as in: {corpus.call_for(splits)}"
        )


def _mix_call(paths: list[str], source: GivenSource) -> str:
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
