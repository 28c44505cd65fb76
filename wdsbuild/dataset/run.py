"""The part of run.json that says where the inputs lay. A store has such a file too."""

import msgspec

from wdsbuild import storage
from wdsbuild.dataset.manifest import RUN
from wdsbuild.errors import ForbiddenOrAbsentError
from wdsbuild.inputs.places import Located


class RunInputs(msgspec.Struct):
    inputs: list[list[Located]] = []
    """For each source. Empty for one with a store that does not say where its own inputs lay."""


def load_inputs(folder: str) -> list[list[Located]]:
    """Empty for a dataset or a store that was copied without the file, or that release 1.0 wrote."""
    try:
        return msgspec.json.decode(storage.read_if_there(storage.join(folder, RUN)) or b"", type=RunInputs).inputs
    except (msgspec.DecodeError, UnicodeDecodeError, ForbiddenOrAbsentError):
        return []
