"""--clean blocklist=FILE: finds the pages of listed domains, and of all domains below them."""

import re
import unicodedata
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import unquote

import numpy as np
import xxhash

from wdsbuild import storage
from wdsbuild.curate.clean.base import Cleaner, Findings, Pages
from wdsbuild.errors import BadData, InputError, UsageError, listing, warn
from wdsbuild.read.unwrap.streams import ByteReader, as_utf8, decompressed
from wdsbuild.rows import Array

MAX_DOMAINS = 50_000_000
BYTES_FOR_A_DOMAIN = 32
"""Of --memory. A domain's hash takes 8, and is copied on its way to a worker."""

_DOMAINS_THAT_ALWAYS_FIT = 1_000_000
_LONGEST_HOST = 1000
_LONGEST_LINE = 1 << 16


@dataclass(frozen=True, eq=False)
class Blocklist(Cleaner):
    hashes: Array
    """A 64-bit hash of each listed domain, sorted."""
    needs_urls = True

    @classmethod
    def read(cls, file: str, memory: int | None = None) -> "Blocklist":
        """The list at a path or URL. `memory` is --memory, if the call has that option."""
        entry = storage.stat(storage.absolute(file)) if file else None
        if entry is None or entry.is_folder:
            raise UsageError(f"There is no file at {file!r}. blocklist=FILE takes a text file with a domain a line.")
        found = array("Q")
        parser = _ListParser(file)
        try:
            stream, _ = decompressed(ByteReader(storage.stream(entry)), depth=0)
            for lines in _whole_lines(as_utf8(stream, None)):
                found.extend(map(xxhash.xxh3_64_intdigest, parser.domains(lines)))
                _check_size(file, len(found), memory)
        except BadData as fault:
            raise InputError(f"The blocklist {file} cannot be read: {fault}.") from None
        if not found:
            raise InputError(f"The blocklist {file} names no domain. Check the file, or leave blocklist= out.")
        if parser.urls_with_paths:
            warn(f"{parser.urls_with_paths:,} line(s) of {file} have a path. Their whole domains are blocked.")
        hashes = np.frombuffer(found, np.uint64)
        hashes.sort()
        return cls(hashes[np.append(True, hashes[1:] != hashes[:-1])])

    @property
    def attributes(self) -> dict[str, str]:
        return {"blocklist": "boolean"}

    @property
    def fingerprint(self) -> str:
        return f"blocklist {xxhash.xxh3_64_hexdigest(self.hashes.data)}"

    def __call__(self, pages: Pages, /) -> Findings:
        domains = [_domains_above(_host_of(url or "")) for url in pages.urls]
        hashes = np.array([xxhash.xxh3_64_intdigest(domain.encode()) for own in domains for domain in own], np.uint64)
        owners = np.repeat(np.arange(len(domains)), np.array(list(map(len, domains)), np.intp))
        is_listed = np.zeros(len(domains), bool)
        is_listed[owners[self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes]] = True
        listed = is_listed.tolist()
        return Findings({"blocklist": listed}, ["listed domain" if one else None for one in listed])


def _check_size(file: str, domains: int, memory: int | None) -> None:
    if domains > MAX_DOMAINS:
        raise InputError(f"The blocklist {file} has over {MAX_DOMAINS:,} domains. Give a shorter list.")
    if memory and domains > (most := max(memory // BYTES_FOR_A_DOMAIN, _DOMAINS_THAT_ALWAYS_FIT)):
        raise InputError(
            f"The blocklist {file} has over {most:,} domains, which is all that fit in --memory. "
            f"Raise --memory by {BYTES_FOR_A_DOMAIN}MB for each further million."
        )


# Hosts, in one spelling for lists and pages.


_URL = re.compile(
    r"(?:(?:[a-z][a-z0-9+.-]*:)?//(?:[^/?#\\]*@)?)?(?P<host>\[[^\]]*\]|[^/?#\\:]*)(?::[0-9]*)?(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_DOMAIN = re.compile(r"(?:[a-z0-9_-]+\.)*(?![0-9]+$)[a-z0-9_-]+")


def _host_of(url: str) -> str:
    """The host of a URL, or a host itself, as `_canonical` spells it.

    >>> _host_of("https://ann@WWW.Bücher.de.:8080/a")
    'www.xn--bcher-kva.de'
    """
    url = url.strip().strip("<>")  # Some WARC files put a URL in brackets.
    parts = _URL.match(url)
    assert parts is not None
    return _ip_address(url) or _canonical(parts["host"])


def _canonical(host: str) -> str:
    """In lower case and punycode, without a last dot. Unlike browsers, the `idna` codec turns ß into ss."""
    if host.startswith("["):
        return _ip_address(host.strip("[]")) or host
    host = unquote(host[-_LONGEST_HOST:])
    if host.isascii():
        return host.lower().rstrip(".")
    labels = unicodedata.normalize("NFKC", host).lower().replace("\u3002", ".").rstrip(".").split(".")
    return ".".join(label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in labels)


def _ip_address(text: str) -> str | None:
    """Its usual spelling, if it is one."""
    if text[-1:].isdigit() or text.count(":") > 1:
        with suppress(ValueError):
            return str(ip_address(text))
    return None


def _domains_above(host: str) -> list[str]:
    """The host, and each domain that it lies below."""
    if _ip_address(host):
        return [host]
    labels = host.split(".")
    return [".".join(labels[first:]) for first in range(len(labels))]


# The lines of a list.


_LINES = re.compile(
    rb"(?:(?:0\.0\.0\.0|127\.0\.0\.1)[ \t]+|\*?\.|\|\||https?://)?((?:[a-z0-9_-]++\.)++[a-z]++)[\^/]?\n|(.*\n)"
)
"""Gives the domain of a line in one of the usual forms, and any other line whole."""
_COMMENT = re.compile(r"(?:^|\s)#.*|^(?:[!;]|// |\[adblock).*")
_ADBLOCK_RULE = re.compile(r"\|\|([^/^$]+)(?:\^\|?)?(?:\$(?:all|doc|document|important))?")
_ONLY_IN_HOSTS_FILES = re.compile(r"localhost|local|broadcasthost|ip6-\w+|0\.0\.0\.0")
"""The names by which a hosts file describes its own machine."""


def _whole_lines(stream: ByteReader) -> Iterator[bytes]:
    """Some lines at a time, each ended by a line feed."""
    rest = b""
    for portion in stream:
        data = rest + portion
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1  # A line feed may follow the last byte.
        rest = data[end:]
        yield data[:end].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if len(rest) > _LONGEST_LINE:
            raise BadData(f"a line has over {_LONGEST_LINE:,} bytes. Give a text file with a domain a line")
    yield rest + b"\n"


class _ListParser:
    def __init__(self, file: str) -> None:
        self.urls_with_paths = 0
        self._file = file
        self._lines_before = 0

    def domains(self, lines: bytes) -> list[bytes]:
        """Those of the list's next lines."""
        matches = _LINES.findall(lines.lower())
        domains = [domain for domain, _ in matches if domain]
        faults = []
        for number, (_, line) in enumerate(matches, self._lines_before + 1) if len(domains) < len(matches) else ():
            try:
                domains += [domain.encode() for domain in self._domains_of(line.decode())] if line else []
            except ValueError:
                faults.append(f"line {number:,} ({line.decode(errors='replace').strip()[:60]!r})")
        if faults:
            raise InputError(
                f"The blocklist {self._file} names no domain in {listing(faults, 3)}. A line is a domain, a URL, a "
                "line of a hosts file, *.DOMAIN or ||DOMAIN^, in UTF-8. Mend any other, or start it with #."
            )
        self._lines_before += len(matches)
        return domains

    def _domains_of(self, line: str) -> list[str]:
        """Raises ValueError if the line has no known form."""
        # Lists that were joined have a byte-order mark in the middle.
        words = _COMMENT.sub("", line.lstrip("\ufeff").strip()).split()
        if len(words) > 1:
            ip_address(words[0])
            return [self._domain(word) for word in words[1:] if not _ONLY_IN_HOSTS_FILES.fullmatch(word)]
        return list(map(self._domain, words))

    def _domain(self, word: str) -> str:
        if rule := _ADBLOCK_RULE.fullmatch(word):
            word = rule[1]
        word = word.removeprefix("*.").removeprefix(".")
        parts = _URL.match(word)
        assert parts is not None
        if address := _ip_address(word):
            return address
        host, rest = _canonical(parts["host"]), parts["rest"]
        is_address = bool(_ip_address(host))
        is_network = is_address and re.fullmatch(r"[^/]+/\d+", word)
        is_url = not rest or rest.startswith("/") or "//" in word
        if is_network or not is_url or not (is_address or _DOMAIN.fullmatch(host)):
            raise ValueError(word)
        self.urls_with_paths += rest not in ("", "/")
        return host
