"""What a user is told. A message says what went wrong, where, and what to do about it."""

import hashlib
import importlib
import re
import sys
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of every error that a user can cause.

    Args:
        message: what went wrong, where, and what to do. Credentials in URLs are removed, and control codes spelled out.

    >>> import wdsbuild
    >>> try:
    ...     wdsbuild.Tokenizer("bytes", engine="fastest")
    ... except wdsbuild.Error as error:
    ...     print(error)
    --engine takes one of auto, tokenizers, gigatoken, not 'fastest'.
    """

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


class ForbiddenOrAbsentError(StorageError):
    """A server answered 403, as a bucket that may not be listed also does for a file that it does not have."""


class DamagedError(Error):
    """A dataset differs from what its manifest describes."""

    fault = ""
    """For a shard: what is wrong with it, without its name or the advice."""


class BadData(Exception):
    """A fault in a record or file, raised by code that does not know where it is. The caller adds the place."""

    appendix = ""
    """Lines that follow the message if the fault stops the run, such as the traceback of a user's function."""


# `user@` or `user:password@`. A password may hold a slash, but `host:80/a@b` has a port and a path.
_USER_INFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)[^\s@]*)@")
# From the `?` to the URL's end, without the punctuation of the sentence round it.
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*?(?=[,:.]?(?:[\s'\"]|$))", re.IGNORECASE)
# The query of a text that is one URL, typed with spaces in its path.
_LAST_QUERY = re.compile(r"\A(https?://[^?\n]*)\?[^\s=]+=[^\s'\"]*\Z", re.IGNORECASE)
SURROGATE = re.compile("[\ud800-\udfff]")
"""A character that a `str` can hold and UTF-8 cannot."""
# Control codes, line separators, marks that reverse the text's direction, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# In abfs://container@account/, what is before the @ is no credential.
_AZURE_SCHEMES = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")
_AZURE_CONTAINER = re.compile(r"[\w$-]{1,63}@")
# A message shows a record's data as a repr, in brackets or after a colon. This matches up to the first such place.
_OWN_WORDS = re.compile(
    r"(?:--where .*? cannot be evaluated|--transform \S+)?"
    r"(?:[A-Za-z]+-?\d+|[A-Za-z ,.;=_-]"  # Words, also such as UTF-8.
    r"|(?<=[a-z]{2})'s\b"  # A possessive, which b's... is not.
    r"|\d+(?:,\d{3})*(?= [A-Za-z])"  # A count.
    r'|"[\w.]+"(?= (?:field|is)\b))*',  # A field's name.
    re.DOTALL,
)


def without_data(fault: str) -> str:
    """The message of a BadData, cut before anything that it quotes of the record or of a library's exception.

    >>> without_data("a message's content must be text, not {'phone': 5550123}")
    "a message's content must be text, not …"
    """
    own = _OWN_WORDS.match(fault)
    assert own is not None
    return fault if own[0] == fault else f"{own[0].rstrip()} …"


def redact(text: str) -> str:
    """Remove the passwords and the query strings, which may be signatures, from every URL in `text`."""
    text = _QUERY.sub(r"\1", _USER_INFO.sub(_without_credentials, text))
    return _LAST_QUERY.sub(r"\1", text)


def masked(value: Any) -> Any:
    """An option's value as a file records it. A text with credentials loses them, and ends in a hash of what it was.

    So two values that differ only there are still told apart. The hash is slow, to make guessing a password slow.

    >>> masked({"where": ["url != 'ftp://ann:secret@host/'", "n > 1"]})
    {'where': ["url != 'ftp://host/' (redacted c635ec69ee39607f)", 'n > 1']}
    """
    if isinstance(value, dict):
        return {key: masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(masked, value))
    if not isinstance(value, str) or redact(value) == value:
        return value
    hashed = hashlib.pbkdf2_hmac("sha256", value.encode(errors="backslashreplace"), b"wdsbuild", 50_000, 8)
    return f"{redact(value)} (redacted {hashed.hex()})"


def is_masked(value: object) -> bool:
    """Whether `masked` took anything out of what became this value."""
    return bool(re.search(r" \(redacted [0-9a-f]{16}\)", repr(value)))


def _without_credentials(user_info: re.Match[str]) -> str:
    """What replaces a URL's `user:password@`: nothing, unless it is the name of an Azure container."""
    start = user_info.start()
    longest_scheme = max(map(len, _AZURE_SCHEMES))
    before = user_info.string[max(start - longest_scheme, 0) : start].lower()
    is_container = before.endswith(_AZURE_SCHEMES) and _AZURE_CONTAINER.fullmatch(user_info[0])
    return user_info[0] if is_container else ""


def warn(*messages: str) -> None:
    """Write each warning to standard error, in one call so that the lines of several workers do not mix."""
    for message in messages:
        clearing = "\r\x1b[K" if sys.stderr and sys.stderr.isatty() else ""  # A progress bar may be on the line.
        print(f"{clearing}warning: {printable(redact(message))}\n", end="", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Spell out the control codes that a terminal or browser would act on. Tabs and line feeds stay."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, leaving out all but the first few."""
    shown = [str(name)[:200] for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def human_bytes(size: float) -> str:
    """A size for a message, in powers of 1,000: `512 bytes`, `1.5 MB`, `20 GB`."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    decimals = 1 if size < 10 and unit != "bytes" else 0
    return f"{size:,.{decimals}f} {unit}"


def first_line(error: BaseException) -> str:
    """The gist of a library's exception: its first line, shortened, without a full stop."""
    message = str(error).strip() or type(error).__name__
    return message.splitlines()[0][:300].rstrip(".")


def require(module: str, purpose: str, extra: str | None = None) -> Any:
    """Import an optional library, or say how to install it. The result is `Any` because most are untyped."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        how = f"pip install {module.partition('.')[0]}"
        if extra:
            how += f" (wdsbuild's `{extra}` extra)"
        raise Error(f"{purpose} needs {module}, which cannot be imported ({first_line(error)}). Run: {how}") from None
