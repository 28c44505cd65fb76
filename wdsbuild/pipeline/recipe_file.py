"""recipe.toml: the call that made a dataset or a store, as a --config that refuses to build from changed inputs."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import msgspec
import xxhash

from wdsbuild import storage
from wdsbuild.dataset.claim import Claim, FileClaim
from wdsbuild.dataset.manifest import Manifest
from wdsbuild.dataset.output import OutputFolder
from wdsbuild.errors import SURROGATE, InputError, StorageError, warn
from wdsbuild.fingerprints import digest
from wdsbuild.options.table import OPTIONS, TRAIN, flag_of
from wdsbuild.pipeline.config import RECIPE, STAMPS
from wdsbuild.pipeline.job import Job
from wdsbuild.pipeline.recorded_call import recorded_call, recorded_inputs, recorded_option
from wdsbuild.pipeline.stamps import InputStamps, Stamps, comparable, input_changes
from wdsbuild.read.find.given import find_files, holds_documents
from wdsbuild.read.formats.html import extractor_identity
from wdsbuild.read.pages import uses_extractor
from wdsbuild.version import __version__

_FIRST_LINE = b"# Written by wdsbuild, and written anew by each build in this folder.\n"
_USE = "# To repeat it: wdsbuild {command} --config recipe.toml --out DIR\n\n"
_ABOUT_STAMPS = "\n# What the names above stood for. The command stops if any of it has changed.\n"


@dataclass(frozen=True)
class RecipeFile:
    """The recipe.toml of a job."""

    job: Job
    command: str
    call: dict[str, object]
    stamps: Stamps
    has_changes: bool
    """Whether any were accepted."""

    @classmethod
    def checked(cls, job: Job, claim: Claim, command: str) -> "RecipeFile":
        """If the job's --config is a recipe too, this refuses what has changed since that was written."""
        call = recorded_call(job.call)
        inputs = list(_inputs(job, claim))
        stamps = Stamps(
            wdsbuild=__version__,
            call=digest(call),
            modules=_modules_folder(job),
            named=dict(_named(job)),
            inputs=[InputStamps.of(*one) for one in inputs],
        )
        if changes := list(dict.fromkeys(_changes(job, stamps, inputs))):
            _refuse_or_accept(job, changes)
        return cls(job, command, call, stamps, bool(changes))

    def write(self, output: OutputFolder, manifest: Manifest | None = None) -> None:
        """Put it among the new files, unless the user has a file of that name. A store gives no `manifest`."""
        url = storage.join(output.url, RECIPE)
        if storage.stat(url) and storage.read(url, 0, len(_FIRST_LINE) - 1) != _FIRST_LINE.rstrip():
            warn(f"{url} is yours, so it stays, and this call is not recorded there.")
            return
        destination = output.make_room()
        destination.confirm()
        storage.write(storage.join(destination.url, RECIPE), self._encoded(manifest))

    def write_if_missing(self, output: OutputFolder, manifest: Manifest | None = None) -> None:
        """For an output that is up to date. It is whole without the file, so its folder may be read-only."""
        with suppress(StorageError):
            if not storage.stat(storage.join(output.url, RECIPE)):
                storage.write_all(output.url, {RECIPE: self._encoded(manifest)})

    def compare_shards(self, manifest: Manifest) -> None:
        """After a recipe was repeated with no other options, say whether it gave the shards that it gave before."""
        config = self.job.config
        if not (config and config.stamps and config.stamps.shards and config.stamps.call == self.stamps.call):
            return
        if _content_of(manifest) == config.stamps.shards:
            self.job.progress.say(f"The shards are the same as those that {config.name} was written for.")
            return
        if self.has_changes:
            cause = "The changes that were accepted show in them"
        elif config.stamps.wdsbuild != __version__:
            cause = f"Release {config.stamps.wdsbuild} made those: see CHANGELOG.md"
        else:
            cause = "Something with no stamp has changed, such as a pipe, a function, or a file that a transform reads"
        warn(f"The shards differ from those that {config.name} was written for. {cause}.")

    def _encoded(self, manifest: Manifest | None) -> bytes:
        import tomli_w  # Only here, so that it adds nothing to the start.

        stamps = msgspec.structs.replace(self.stamps, shards=_content_of(manifest) if manifest else "")
        parts = [
            _USE.format(command=self.command),
            tomli_w.dumps(self.call),
            _ABOUT_STAMPS,
            tomli_w.dumps({STAMPS: msgspec.to_builtins(stamps)}),
        ]
        return _FIRST_LINE + "".join(parts).encode()


def _content_of(manifest: Manifest) -> str:
    return digest([(shard.name, shard.content_xxh3) for shard in manifest.shards])


# What the call's names stand for now.


_Input = tuple[str, str, list[FileClaim]]
"""What the call names, its split, and the files and stores that were found for it."""


def _inputs(job: Job, claim: Claim) -> Iterator[_Input]:
    found = [(source.given, source.split, own.files) for source, own in zip(job.sources, claim.inputs)]
    if job.has_given_splits and not job.call.get("split"):  # The names of one input's files gave the splits.
        found = [(job.call["inputs"], None, [file for *_, files in found for file in files])]
    for given, split, files in found:
        name = _label(recorded_inputs(given))
        yield name, split or TRAIN, comparable(files, name)


def _label(recorded: object) -> str:
    """A short name for a recorded value, which differs if the value does."""
    if not isinstance(recorded, list):
        return str(recorded)
    if len(recorded) <= 3:
        return ", ".join(map(_label, recorded))
    return f"{_label(recorded[0])} and {len(recorded) - 1:,} more ({digest(recorded)[:8]})"


def _named(job: Job) -> Iterator[tuple[str, str]]:
    """The fingerprints of all but the inputs. Each key holds the values that its fingerprint depends on.

    So what a call replaces has another key, and is not compared.
    """
    if job.tokenizer and ("tokenizer" in job.named or not job.stores):
        files = job.tokenizer.vocabulary.files
        yield _key("tokenizer", job.recipe.tokenizer), digest([(name, _hash(files[name])) for name in sorted(files)])
    for dataset in job.earlier:
        yield f"the earlier dataset {_label(recorded_option('after', dataset.url))}", dataset.fingerprint
    for source in job.sources:
        options = source.recipe.values() | source.reading.values()
        if template := source.recipe.chat_template:
            yield _key("chat_template", template), _hash_of_file(storage.absolute(template))
        if uses_extractor(source.files, source.parser):
            yield f"the version of {source.reading.extract}", extractor_identity(source.reading.extract)
        for function in source.reading.transform:
            if isinstance(function, str):
                yield _key("transform", function), _code_of(function)
        # Each benchmark on a disk counts by itself, so that it is still compared when a call adds another.
        benchmarks = list(_flattened(source.reading.decontaminate))
        local = [one for one in benchmarks if _is_on_disk(one)]
        for benchmark in local:
            files_there = (file.url for file in find_files(benchmark)[0] if file.url)
            yield _key("decontaminate", benchmark), digest([_hash_of_file(url) for url in files_there])
        stamped = ["transform", "decontaminate"] if len(local) == len(benchmarks) else ["transform"]
        for name, fingerprint in source.fingerprints.items():
            if name not in stamped:
                tuning = [other for other, option in OPTIONS.items() if option.tunes == name] + ["separator"]
                keys = [_key(other, options[other]) for other in (name, *tuning) if options.get(other) is not None]
                yield " ".join(keys), fingerprint


def _key(name: str, value: object) -> str:
    return f"{flag_of(name)} {_label(recorded_option(name, value))}"


def _hash(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def _hash_of_file(url: str) -> str:
    hasher = xxhash.xxh3_64()
    for portion in storage.stream(url):
        hasher.update(portion)
    return hasher.hexdigest()


def _flattened(entries: Sequence[object]) -> Iterator[object]:
    """The benchmarks of --decontaminate. A list of documents is one."""
    if holds_documents(entries):
        yield entries
        return
    for entry in entries:
        yield from _flattened(entry) if isinstance(entry, list | tuple) else [entry]


def _is_on_disk(given: object) -> bool:
    """Whether it names local files that can be read again."""
    return str(recorded_inputs(given)).startswith("/")


def _code_of(function: str) -> str:
    """A hash of the file that defines a transform, and of its cache_key. Unlike its bytecode, any Python gives it."""
    place, _, name = function.rpartition(":")
    module = sys.modules.get(place)
    file = getattr(module, "__file__", None) if module else storage.absolute(place)
    code = storage.read(file) if file and os.path.isfile(file) else b""
    module = module or sys.modules.get(f"transform_{digest(code)}")
    loaded = reduce(lambda owner, attribute: getattr(owner, attribute, None), name.split("."), module)
    return digest(_hash(code), getattr(loaded, "cache_key", None))


def _modules_folder(job: Job) -> str:
    earlier = job.config.stamps.modules if job.config and job.config.stamps else ""
    functions = [one for source in job.sources for one in source.reading.transform if isinstance(one, str)]
    packages = [function.rpartition(":")[0] for function in functions]
    files = {place: getattr(sys.modules.get(place), "__file__", None) or "" for place in packages}
    for folder in filter(None, (earlier, os.getcwd())):
        is_there = (file.startswith(os.path.join(folder, *place.split("."))) for place, file in files.items())
        if any(is_there) and not SURROGATE.search(folder):
            return folder
    return ""


# What has changed since the job's --config was written.


def _changes(job: Job, now: Stamps, inputs: list[_Input]) -> Iterator[str]:
    if job.config is None or (was := job.config.stamps) is None:
        return
    for key, fingerprint in now.named.items():
        if was.named.get(key, fingerprint) != fingerprint:
            yield f"{key} has changed"
    stores = {store.tokens.fingerprint: store.name for store in job.stores}
    unmatched = list(was.inputs)
    for name, split, files in inputs:
        if old := next((old for old in unmatched if (old.input, old.split) == (name, split)), None):
            unmatched.remove(old)
            yield from input_changes(old, files, stores, job.config.folder)


def _refuse_or_accept(job: Job, changes: list[str]) -> None:
    assert job.config is not None
    more = f"; and {len(changes) - 8} more" if len(changes) > 8 else ""
    found = f"Since {job.config.name} was written: {'; '.join(changes[:8])}{more}."
    if job.runtime.accept_changes:
        warn(found)
        return
    copy = " The tokenizer as it was is in the folder `tokenizer` beside the recipe: pass that as --tokenizer."
    raise InputError(
        f"{found} Put back what was there, or pass --accept-changes to build from what is there now."
        + (copy if changes[0].startswith("--tokenizer") else "")
    )
