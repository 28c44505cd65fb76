"""--config: a TOML file of options. One with a [stamps] table is the recipe.toml of a dataset or a store."""

import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from wdsbuild import storage
from wdsbuild.errors import NotFoundError, UsageError, redact
from wdsbuild.options import values
from wdsbuild.options.parsing import underscored, with_config
from wdsbuild.pipeline.recorded_call import joined_with, refuse_gaps
from wdsbuild.pipeline.stamps import Stamps
from wdsbuild.read.find.ours import is_dataset, is_store

RECIPE = "recipe.toml"
STAMPS = "stamps"


@dataclass(frozen=True)
class Config:
    name: str
    """For messages: as the user knows it, without credentials."""
    folder: str
    options: dict[str, object]
    stamps: Stamps | None

    @classmethod
    def read(cls, file: object) -> "Config":
        try:
            path = values.path(file)
        except ValueError as expected:
            raise UsageError(f"--config takes {expected}, not {file!r:.200}.") from None
        name = redact(path)
        url = storage.absolute(path)
        try:
            options = underscored(tomllib.loads(_read(name, url).decode("utf-8-sig")))
            stamps = msgspec.convert(options.pop(STAMPS, None), Stamps | None)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"The [stamps] of --config {name} are damaged: {error}. Copy the file again, or remove that table."
            ) from None
        except ValueError as error:
            raise UsageError(f"--config {name} is not valid TOML: {error}.") from None
        return cls(name, _folder_of(url), options, stamps)

    def under(self, call: Mapping[str, object]) -> dict[str, object]:
        """The call's options over its own."""
        if self.stamps is None:
            return with_config(self.options, call)
        if self.stamps.modules and self.stamps.modules not in sys.path:
            sys.path.append(self.stamps.modules)
        options = with_config(*joined_with(self.options, dict(call)))
        # What the call replaces whole has no gaps, and may be a long list of documents.
        refuse_gaps({name: value for name, value in options.items() if value is not call.get(name)})
        return options


def _folder_of(url: str) -> str:
    return redact(url).rpartition("/")[0] if storage.is_http(url) else url.rpartition("/")[0] or "/"


def _read(name: str, url: str) -> bytes:
    try:
        if not storage.is_local(url):
            return storage.read(url)
        with open(url, "rb") as stream:  # It may be a pipe.
            return stream.read()
    except (OSError, NotFoundError) as error:
        why = error.strerror if isinstance(error, OSError) else "No such file"
    hint = ""
    if storage.basename(url) == RECIPE and (is_dataset(_folder_of(url)) or is_store(_folder_of(url))):
        hint = " Release 1.0 wrote no recipe. The manifest.json beside it has the options that were used."
    elif is_dataset(url) or is_store(url):
        hint = f" Pass {storage.join(name, RECIPE)}."
    raise UsageError(f"Cannot read --config {name}: {why}.{hint}")
