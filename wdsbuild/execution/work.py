"""The work directory. A work file is a task's output with its receipt as the footer, so the two commit as one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from wdsbuild import storage
from wdsbuild.errors import BadData, NotFoundError, StorageError
from wdsbuild.rows import Array
from wdsbuild.storage.sealed import Seal, SealedFile, SealedWriter, seal_of, write_sealed

Receipt = TypeVar("Receipt")

REMEDY = "Make sure that no other build uses this folder, then run the same command again."


@dataclass(frozen=True)
class WorkFile(Generic[Receipt]):
    """A work file, and the receipt in it."""

    name: str
    receipt: Receipt
    seal: Seal
    reused: bool
    """Whether an earlier run wrote it."""


@dataclass(frozen=True)
class WorkDirectory:
    """The work directory. A file's name holds a fingerprint of all that its content depends on."""

    url: str

    def once(self, name: str, kind: type[Receipt], fill: Callable[[SealedWriter], Receipt]) -> WorkFile[Receipt]:
        """The file called `name`. Only if it is not there, `fill` writes its data and returns its receipt."""
        return self.find(name, kind) or self.commit(name, fill)

    def commit(self, name: str, fill: Callable[[SealedWriter], Receipt]) -> WorkFile[Receipt]:
        receipt, seal = write_sealed(storage.join(self.url, name), fill)
        return WorkFile(name, receipt, seal, reused=False)

    def find(self, name: str, kind: type[Receipt]) -> WorkFile[Receipt] | None:
        """The file called `name`, from an earlier run. None if it is missing or damaged."""
        url = storage.join(self.url, name)
        entry = storage.stat(url)
        if entry is None or entry.size is None:
            return None
        try:
            file = SealedFile.open(url, kind, seal_of(url, entry.size))
            # These files are not synced, which would cost every build time. So a resume checks what a power cut left.
            if storage.is_local(url):
                file.check()
        except BadData:
            return None
        return WorkFile(name, file.summary, file.seal, reused=True)

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Data of a file that this run has committed or found."""
        url = storage.join(self.url, name)
        try:
            data = storage.read(url, offset, offset + size)
        except NotFoundError:
            data = b""
        if len(data) != size:
            raise StorageError(f"The work file {url} was removed or cut during the build. {REMEDY}")
        return data

    def array(self, name: str, offset: int, dtype: DTypeLike, count: int) -> Array:
        return np.frombuffer(self.read(name, offset, count * np.dtype(dtype).itemsize), dtype)
