"""A command's standard output and error, either of which may be full, closed, or a pipe whose reader has gone."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

from wdsbuild.errors import Error, printable


def show(text: str) -> None:
    """Print a command's result. Raises BrokenPipeError if the reader has gone, and an Error for any other failure."""
    if sys.stdout is None:
        raise Error("Cannot write to standard output: it is closed. Send it to a file, or to /dev/null.")
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        _discard_output(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise Error(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from None


def one_line(text: str) -> str:
    """A user's text, with its line feeds and other control codes spelled out."""
    return printable(text).replace("\n", "\\n")


@contextmanager
def shown_afterwards() -> Iterator[None]:
    """Collect what the block prints, and `show` it when the block ends in any way."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    finally:
        if text := printed.getvalue():
            show(text.removesuffix("\n"))


@contextmanager
def forgiving_stderr() -> Iterator[None]:
    """Drop messages that cannot be written. A full log must not stop a build, nor change an exit status."""
    with open(os.devnull, "w") as nowhere, redirect_stderr(cast(TextIO, _Forgiving(sys.stderr or nowhere))):
        yield


class _Forgiving:
    """A stream that goes to /dev/null from its first failure on."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            _discard_output(self._stream)
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def _discard_output(stream: TextIO) -> None:
    """Point a failed stream at /dev/null. Python would otherwise fail again as it exits, and give status 120."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
