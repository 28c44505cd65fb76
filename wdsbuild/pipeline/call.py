"""A call, with its inputs found. They are found before the options are settled, since a store brings options."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wdsbuild import storage
from wdsbuild.dataset.output import work_url
from wdsbuild.errors import UsageError
from wdsbuild.inputs.files import InputFile
from wdsbuild.inputs.find.given import find_files
from wdsbuild.inputs.find.ours import StoreFolder
from wdsbuild.inputs.find.paths import within
from wdsbuild.inputs.limits import ALL
from wdsbuild.options.parsing import Given
from wdsbuild.options.resolve import Settings, resolve
from wdsbuild.options.sources import GivenSource, naming
from wdsbuild.options.stores import refuse_build_options
from wdsbuild.pipeline import agreement
from wdsbuild.pipeline.earlier import Earlier, open_earlier, validation_brought
from wdsbuild.store.opened import OpenStore

Input = InputFile | OpenStore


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
    earlier: list[Earlier] = field(default_factory=list)

    @property
    def stores(self) -> list[OpenStore]:
        return [store for found in self.found for store in found.stores]

    @property
    def input_names(self) -> list[str]:
        """The base name of each file and store."""
        return [storage.basename(one.url) if one.url else one.name for found in self.found for one in found.inputs]


def build_call(inputs: object, out: object, options: Mapping[str, object]) -> Call:
    """Check a call of `build`, and add the options that its stores bring."""
    found: list[Found] = []
    named: set[str] = set()
    earlier: list[Earlier] = []

    def complete(sources: list[GivenSource], out: str, given: Given) -> Given:
        named.update(given)
        out = storage.absolute(out)
        work = work_url(out, given.get("work_dir"))
        if storage.is_http(out) or storage.is_http(work):
            raise UsageError(
                "HTTP can only be read. Build into a folder or s3://, and pass the address as --url-prefix."
            )
        for source in sources:
            with naming(source.table):
                found.append(_find(source.inputs, {"--out": out, "--work-dir": work}))
        has_text = any(own.files for own in found)
        for source, own in zip(sources, found):
            with naming(source.table):
                for store in own.stores:
                    agreement.check_reading(store, source, given, text_beside=bool(own.files), text_anywhere=has_text)
        brought = agreement.options_brought([(source, own.stores) for source, own in zip(sources, found)], given)
        earlier.extend(open_earlier(given.get("after", ()), given.get("exclude", ())))
        store_seed = next((store.manifest.options["split_seed"] for own in found for store in own.stores), None)
        return brought | validation_brought(earlier, sources, given, store_seed)

    return Call(resolve(inputs, out, options, complete), found, frozenset(named), earlier)


def tokenize_call(inputs: object, out: object, options: Mapping[str, object]) -> Call:
    """Check a call of `tokenize`. It has one source, whose documents are not routed yet."""

    def complete(sources: list[GivenSource], out: str, given: Given) -> Given:
        refuse_build_options(given)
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
    return Call(settings, [Found(list(files), passed_over)], frozenset(options))


def _find(inputs: object, own_folders: Mapping[str, str]) -> Found:
    """`own_folders` are those that the build writes in, by their flags. No input is looked for there."""
    files, passed_over = find_files(inputs, exclude=list(own_folders.values()))
    found: list[Input] = []
    for file in files:
        if isinstance(file, StoreFolder) and file.url:
            for flag, folder in own_folders.items():
                if within(folder, [file.url]):
                    raise UsageError(f"{flag} is inside the store {file.name}, which a build only reads. Move it out.")
            found.append(OpenStore.at(file.url, file.name))
        else:
            found.append(file)
    return Found(found, passed_over)
