"""What a user is told. A message says what went wrong, where, and what to do about it."""

import importlib
import re
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of every error that a user can cause."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(redact(message)))


class UsageError(Error):
    """The call itself is wrong. The command line exits with 2."""


class InputError(Error):
    """An input cannot be used as it is."""


class StorageError(Error):
    """A disk, bucket or server failed. The data may be fine, so `--on-error skip` never skips this."""


class NotFoundError(StorageError):
    """There is no such file or object."""


class DamagedError(Error):
    """A dataset differs from what its manifest describes."""

    fault = ""
    """For a shard: what is wrong with it, without its name or the advice."""


class BadData(Exception):
    """A fault in a record or file, raised by code that does not know where it is. The caller adds the place."""


_USER_INFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)[^\s@]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*?(?=[,:.]?(?:[\s'\"]|$))", re.IGNORECASE)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def redact(text: str) -> str:
    """Remove the passwords and the query strings, which may be signatures, from every URL in `text`."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def printable(text: str) -> str:
    """Spell out the control codes that a terminal or browser would act on. Tabs and line feeds stay."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, leaving out all but the first few."""
    shown = [str(name)[:200] for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def human_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.{1 if size < 10 and unit != 'bytes' else 0}f} {unit}"


def first_line(error: BaseException) -> str:
    """The gist of a library's exception."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


def require(module: str, purpose: str, extra: str | None = None) -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        how = f"pip install {module.partition('.')[0]}"
        if extra:
            how += f" (wdsbuild's `{extra}` extra)"
        raise Error(f"{purpose} needs {module}, which cannot be imported ({first_line(error)}). Run: {how}") from None
