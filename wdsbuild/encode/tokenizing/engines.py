"""The libraries that turn text into ids. Each runs on the calling thread, and adds no BOS or EOS."""

import importlib.util
import os
import resource
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from typing import Protocol, cast

import numpy as np
import numpy.typing as npt

from wdsbuild.encode.tokenizing.components import AddedToken
from wdsbuild.encode.tokenizing.vocabulary import BYTES_EOS, BYTES_EOS_ID, Vocabulary
from wdsbuild.errors import Error, first_line, require

Ids = npt.NDArray[np.integer]

SEPARATOR = "\x1c\ufdd0\ufdef".encode()
"""Stands between texts that are encoded in one call. No text that gigatoken is given holds its noncharacters."""


class Engine(Protocol):
    """A library, loaded with one tokenizer."""

    def __init__(self, vocabulary: Vocabulary, special: bool) -> None:
        """With `special`, special-token strings become those tokens. Otherwise they are text."""

    def encode(self, texts: Sequence[str]) -> list[Ids]: ...


class Utf8Bytes:
    """The built-in `bytes` tokenizer: each byte of a text is its own id, and 256 is EOS."""

    def __init__(self, vocabulary: Vocabulary, special: bool) -> None:
        self._special = special

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        if not self._special:
            return [np.frombuffer(text.encode(), np.uint8) for text in texts]
        # UTF-8 never holds 0xFF, so EOS is written as that byte, and then raised by one to its id.
        rows = [np.frombuffer(text.encode().replace(BYTES_EOS.encode(), b"\xff"), np.uint8) for text in texts]
        return [row.astype(np.uint16) + (row == 0xFF) for row in rows]

    def decode(self, ids: list[int]) -> str:
        data = b"".join(BYTES_EOS.encode() if id == BYTES_EOS_ID else bytes([id]) for id in ids)
        return data.decode(errors="replace")


class Tokenizers:
    """Hugging Face's library, 0.2x or 1.x. With 0.2x texts go one by one, as `encode_batch` starts threads."""

    def __init__(self, vocabulary: Vocabulary, special: bool) -> None:
        import tokenizers

        self._name = vocabulary.name
        self._special = special
        self._compiled = not has_slow_tokenizers()
        try:
            loaded = tokenizers.Tokenizer.from_str(vocabulary.engine_json(hide_special=not special).decode())
            self._library = loaded.compile() if self._compiled else loaded
        except Exception as error:  # The library raises plain Exceptions.
            raise Error(
                f"{version_of('tokenizers')} cannot load the tokenizer {self._name}: {first_line(error)}. "
                "If a newer release saved it, run: pip install -U tokenizers"
            ) from None
        if not self._compiled:
            self._library.encode_special_tokens = not special
        for token in vocabulary.added:
            # None is fine: it is a special token that `engine_json` has renamed.
            if self._library.token_to_id(token.content) not in (token.id, None):
                raise Error(
                    f"The tokenizer {self._name} gives {token.content!r} the id {token.id}, but `tokenizers` gives it "
                    "another. Load it with that library, and save it again."
                )

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        try:
            if self._compiled:
                with _one_thread():
                    encoded = self._library.encode_batch(texts, encode_special_tokens=not self._special)
                return cast(list[Ids], [np.from_dlpack(one.ids_dlpack) for one in encoded])
            return [np.array(self._library.encode(text).ids, np.uint32) for text in texts]
        except (TypeError, UnicodeError, MemoryError):
            raise
        except Exception as error:
            raise Error(f"The tokenizer {self._name} cannot encode a document: {first_line(error)}.") from None

    def decode(self, ids: list[int]) -> str:
        return str(self._library.decode(ids, skip_special_tokens=False))


class Gigatoken:
    """gigatoken, with `tokenizers` for each text that has a character on which the two are not known to agree.

    gigatoken caches every word that it meets, so it is loaded afresh once that has taken too much memory.
    """

    MOST_GROWTH = 150 << 20
    """Bytes that the cache may take."""
    CHECK_EVERY = 2 << 20
    """Characters that are encoded between two looks at the memory, unless one text is longer."""

    def __init__(self, vocabulary: Vocabulary, special: bool) -> None:
        self._vocabulary = vocabulary
        self._special = special
        self.joins = vocabulary.restarts_at_added_tokens and not special
        """Whether it reads SEPARATOR as a token of its own, and so can take many texts in one call."""
        self._separator_id = vocabulary.size
        separators = [AddedToken(self._separator_id, SEPARATOR.decode(), normalized=False)] if self.joins else []
        self._json = vocabulary.engine_json(drop_special=not special, more=separators)
        self._load()

    def _load(self) -> None:
        self._library = require("gigatoken", "--engine gigatoken", "fast").Tokenizer.from_json(self._json).backend
        self._growth = 0
        self._resident_at_load = _resident_bytes()

    @cached_property
    def reference(self) -> Tokenizers:
        """The probe loads it, so forked workers share it."""
        return Tokenizers(self._vocabulary, self._special)

    def encode_joined(self, texts: Sequence[bytes], gap: int) -> tuple[Ids, npt.NDArray[np.intp]] | None:
        """The ids of texts in UTF-8, from one call. `gap` places follow each text, for the caller to fill.

        Returns them with where each gap starts; or None if a text needs `tokenizers`.
        """
        if not are_agreed(texts):
            return None
        [ids] = self._encode_agreed([(SEPARATOR * gap).join([*texts, b""])])
        return ids, np.flatnonzero(ids == self._separator_id)[::gap]

    def encode(self, texts: Sequence[str | bytes]) -> list[Ids]:
        if len(texts) > 1 and sum(map(len, texts)) > self.CHECK_EVERY:
            half = len(texts) // 2
            return self.encode(texts[:half]) + self.encode(texts[half:])
        if are_agreed(texts):
            return self._encode_agreed(texts)
        agreed = [are_agreed([text]) for text in texts]
        others = [text if isinstance(text, str) else text.decode() for text, fits in zip(texts, agreed) if not fits]
        fast_rows = iter(self._encode_agreed(list(compress(texts, agreed))))
        other_rows = iter(self.reference.encode(others))
        return [next(fast_rows if fits else other_rows) for fits in agreed]

    def _encode_agreed(self, texts: Sequence[str | bytes]) -> list[Ids]:
        before = _resident_bytes()
        rows = list(map(self._library.encode, texts))
        after = _resident_bytes()
        # The cache is no larger than what the calls added, nor than what the process has gained in all.
        added_by_calls = self._growth + max(0, after - before)
        gained_in_all = max(0, after - self._resident_at_load)
        self._growth = min(added_by_calls, gained_in_all)
        if self._growth > self.MOST_GROWTH:
            self._library = None  # Frees the old cache first.
            self._load()
        return rows


ENGINES: dict[str, type[Engine]] = {"bytes": Utf8Bytes, "tokenizers": Tokenizers, "gigatoken": Gigatoken}


def version_of(engine: str) -> str:
    """An engine's name with the version that this process has. gigatoken leaves some texts to `tokenizers`."""
    if engine == "bytes":
        return engine
    if engine == "tokenizers":
        import tokenizers

        return f"tokenizers {tokenizers.__version__}"
    from importlib import metadata

    if not has_gigatoken():
        return f"no {engine}"
    return f"{engine} {metadata.version(engine)} with {version_of('tokenizers')}"


def has_gigatoken() -> bool:
    return importlib.util.find_spec("gigatoken") is not None


def has_slow_tokenizers() -> bool:
    """Whether the installed `tokenizers` is older than 1.0."""
    import tokenizers

    return not hasattr(tokenizers.Tokenizer, "compile")


@contextmanager
def _one_thread() -> Iterator[None]:
    """tokenizers 1.x shares a long text among threads. The limit is the whole process's, so it is put back."""
    import tokenizers

    before = tokenizers.get_max_threads()
    tokenizers.set_max_threads(1)
    try:
        yield
    finally:
        tokenizers.set_max_threads(before)


def _resident_bytes() -> int:
    """The memory that this process holds. Without /proc, the most that it has ever held."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            pages = int(statm.read(100).split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        unit_bytes = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes


# The characters on which gigatoken is known to agree with `tokenizers`.
#
# Each library has its own Unicode tables, so they split and normalize recent characters differently.
# tools/compare_engines.py prints where they differ.


def _ranges(written: str) -> list[range]:
    ends = (item.split("-") for item in written.split())
    return [range(int(own[0], 16), int(own[-1], 16) + 1) for own in ends]


_COMMON = _ranges("0-FFFF 1D400-1D7FF 1F000-1FAFF 20000-2A6DF E0000-E01EF")
"""The basic plane, mathematical letters, emoji, CJK Extension B, and tags and variation selectors."""

_DIFFERING = _ranges(
    # A letter whose category changed in Unicode 17.
    "295 "
    # Combining marks that the NFC of tokenizers 0.2x does not know.
    "7FD 897-89F 8CA-8D3 9FE C3C D3B-D3C EBA 1715 1ABF-1AFF 1DF6-1DFA A82C "
    # New in Unicode 16 or 17, which a recent Python counts as assigned.
    "88F C5C CDC 1B4E-1B4F 1B7F 1C89-1C8A 20C1 2427-2429 2B96 31E4-31E5 A7CB-A7CF A7D2 A7D4 A7DA-A7DC A7F1 "
    "FBC3-FBD2 FD90-FD91 FDC8-FDCE 1F6D8 1F777-1F77A 1F8D0-1F8D8 1FA54-1FA57 1FA8A 1FA8E 1FAC8 1FACD 1FAEA 1FAEF"
)

_BYTES_AT_ONCE = 1 << 15
"""Larger arrays would take fresh pages of memory, which costs several times as much as the check."""
_HIGH_BITS = np.uint64(0x8080808080808080)

_agreed = np.zeros(0x110000, np.bool_)
"""For each code point, whether it has been met and `is_agreed`."""


def is_agreed(code_point: int) -> bool:
    """Whether the engines treat it alike. A later release of either may assign one that is unassigned."""
    is_assigned = unicodedata.category(chr(code_point)) not in ("Cn", "Cs")
    is_common = any(code_point in some for some in _COMMON)
    return is_assigned and is_common and not any(code_point in some for some in _DIFFERING)


def are_agreed(texts: Iterable[str | bytes]) -> bool:
    """Whether the texts hold only agreed characters. Bytes are UTF-8. Raises UnicodeError for a surrogate."""
    pending = bytearray()
    for text in texts:
        if not text.isascii():
            pending += text.encode() if isinstance(text, str) else text
            if len(pending) >= _BYTES_AT_ONCE:
                if not _is_agreed_utf8(pending):
                    return False
                pending = bytearray()
    return not pending or _is_agreed_utf8(pending)


def _is_agreed_utf8(data: bytearray) -> bool:
    """Runs of ASCII are passed over, eight bytes at a time."""
    words = np.frombuffer(data + bytes(-len(data) % 8), np.uint64)
    rest = words.compress(words & _HIGH_BITS != 0).tobytes().decode()
    code_points = np.frombuffer(rest.encode("utf-32-le"), np.uint32)
    for code_point in set(code_points[~_agreed.take(code_points)].tolist()):
        if not is_agreed(code_point):
            return False
        _agreed[code_point] = True
    return True
