"""--clean pii: masks e-mail addresses and public IP addresses.

Each search starts at a literal "@", ":" or ".", which `re` finds many times faster than it tries a class of
characters. What lies before that character is looked at only then.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from wdsbuild.curate.clean.base import Cleaner, Findings, Pages

Span = tuple[int, int]


@dataclass(frozen=True)
class Pii(Cleaner):
    @property
    def attributes(self) -> dict[str, str]:
        return {"pii": "integer"}

    @property
    def fingerprint(self) -> str:
        return "pii 1"

    def __call__(self, pages: Pages, /) -> Findings:
        results = list(map(mask_addresses, pages.texts))
        return Findings({"pii": [count for _, count in results]}, texts=[text for text, _ in results])


def mask_addresses(text: str) -> tuple[str, int]:
    """The text with its addresses masked, and how many there were. The masks are reserved for examples, and stay.

    >>> mask_addresses("Ask ann@uni.edu why 8.8.8.8 is down, but not 10.0.0.1.")
    ('Ask email@example.com why 192.0.2.1 is down, but not 10.0.0.1.', 2)
    """
    count = 0
    for find, mask in _MASKS:
        between = []
        done = 0
        for start, stop in find(text):
            between.append(text[done:start])
            done = stop
        if between:
            text = mask.join([*between, text[done:]])
            count += len(between)
    return text, count


# E-mail addresses.


_LETTERS = "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u0300-\u052f\u1e00-\u1eff"
"""Latin, Greek and Cyrillic. In a script without spaces, the sentence round an address would count as part of it."""
_MAILBOX = f"{_LETTERS}0-9_%+-"
_DOMAIN = rf"(?:[{_LETTERS}0-9-]+\.)+(?:xn--[a-z0-9]+|[{_LETTERS}]{{2,}})"
_EMAIL_REST = re.compile(rf"@(?<=[{_MAILBOX}]@){_DOMAIN}(?:[.'{_MAILBOX}]*@{_DOMAIN})*")
"""From the @ on. Addresses that run into each other count as one: nothing shows where the first ends."""
_REVERSED_MAILBOX = re.compile(rf"(?:[.']?[{_MAILBOX}])+")
_LONGEST_MAILBOX = 256
_NO_MAIL_DOMAIN = re.compile(r"@(?:[^@]*\.)?(?:example\.(?:com|org|net)|png|jpe?g|gif|svg|webp)", re.IGNORECASE)
"""A domain for examples, or the end of an image's name such as logo@2x.png."""


def _emails(text: str) -> Iterator[Span]:
    done = 0
    for rest in _EMAIL_REST.finditer(text):
        at = rest.start()
        mailbox = _REVERSED_MAILBOX.match(text[max(done, at - _LONGEST_MAILBOX) : at][::-1])
        if not mailbox:
            continue
        start = at - mailbox.end()
        done = rest.end()
        is_git_remote = text[start:at] == "git" and text.startswith(":", done)
        if not is_git_remote and not _NO_MAIL_DOMAIN.fullmatch(rest[0]):
            yield start, done


# IP addresses. `is_global` of `ipaddress` differs between releases of Python, so the networks are listed here.


_NOT_PUBLIC_IPV4 = [
    IPv4Network(network)
    for networks in (
        ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"),  # Private.
        ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16"),  # This host, or this link.
        ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),  # For examples.
        ("192.0.0.0/24", "198.18.0.0/15", "224.0.0.0/3"),  # For protocols, benchmarks and multicast, or reserved.
    )
    for network in networks
]
_EXAMPLE_IPV6 = [IPv6Network("2001:db8::/32"), IPv6Network("3fff::/20")]

_IPV6_REST = re.compile(
    r":(?<=(?<![0-9A-Za-z])[23][0-9A-Fa-f]{3}:)[0-9A-Fa-f]{1,4}:[0-9A-Fa-f:]+(?:(?:\.[0-9]{1,3}){3})?"
)
"""What follows the first group. Public addresses lie in 2000::/3, so that group has four digits."""

_IPV4_REST = re.compile(r"\.(?<=[0-9]\.)[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}(?![0-9A-Za-z]|\.[0-9])")
_IPV4_FIRST = re.compile(r"(?:(?<![0-9A-Za-z])(?<![0-9]\.)|(?<=IP|ip))[0-9]{1,3}\Z")

_CONTEXT = 32
"""How many characters before four numbers may show that they are a version."""
_BEFORE_A_VERSION = re.compile(
    r"""(?: (?i: version | \b(?:v|ver|rev|release|build|firmware|section|chapter|clause) ) [\s.:=>"'(]{0,4}
          | §\s?
          | (?:^|[\s(]) (?!IP) [A-Z][A-Za-z]+/                                  # Chrome/120.0.0.0
          | [A-Za-z0-9] (?<!ip|IP) (?<!src|dst) (?<!addr|host) [=<>~]=          # opencv-python==4.5.5.64
        )\Z""",
    re.VERBOSE,
)
_AFTER_A_VERSION = re.compile(r"\.(?:tar|tgz|zip|jar|exe|msi|dll|deb|rpm|apk|dmg)\b|-(?:alpha|beta|rc|SNAPSHOT)")


def _ipv6_addresses(text: str) -> Iterator[Span]:
    for rest in _IPV6_REST.finditer(text):
        start = rest.start() - 4
        whole = text[start : rest.end()]
        for candidate in (whole, whole.rpartition(":")[0]):  # A port may follow, or a sentence's colon.
            try:
                address = IPv6Address(candidate)
            except ValueError:
                continue
            if not any(address in network for network in _EXAMPLE_IPV6):
                yield start, start + len(candidate)
            break


def _ipv4_addresses(text: str) -> Iterator[Span]:
    for rest in _IPV4_REST.finditer(text):
        first = _IPV4_FIRST.search(text, max(0, rest.start() - 3), rest.start())
        if not first:
            continue
        start, stop = first.start(), rest.end()
        try:
            address = IPv4Address(text[start:stop])
        except ValueError:
            continue
        if _BEFORE_A_VERSION.search(text, max(0, start - _CONTEXT), start) or _AFTER_A_VERSION.match(text, stop):
            continue
        if not any(address in network for network in _NOT_PUBLIC_IPV4):
            yield start, stop


_MASKS: list[tuple[Callable[[str], Iterator[Span]], str]] = [
    (_ipv6_addresses, "2001:db8::1"),
    (_emails, "email@example.com"),
    (_ipv4_addresses, "192.0.2.1"),
]
