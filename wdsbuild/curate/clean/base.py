"""`Cleaner`: one of the names that --clean and --tag take."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Pages:
    """Some documents, as columns."""

    texts: Sequence[str]
    """Each may be empty, or one piece of a very long document."""
    languages: Sequence[str | None] = ()
    """Each one's ISO 639 code, or None where it is unknown. Only for a cleaner that `needs_languages`."""
    urls: Sequence[str | None] = ()
    """Each one's URL, or else its host. Only for a cleaner that `needs_urls`."""


@dataclass(frozen=True)
class Findings:
    """What a cleaner says of each page. No page's result depends on the others."""

    attributes: Mapping[str, Sequence[object]] = field(default_factory=dict)
    failures: Sequence[str | None] = ()
    """The first rule that each fails, such as "too few words", or None. Empty if it never drops."""
    texts: Sequence[str] | None = None
    """The texts after its rewriting, if it rewrites."""


class Cleaner(ABC):
    """Measures pages. --tag keeps only the attributes; --clean also drops the failures and takes the new texts."""

    needs_languages = False
    needs_urls = False

    @property
    @abstractmethod
    def attributes(self) -> Mapping[str, str]:
        """The type of each attribute that it gives, as for a Step: "text", "integer", "number" or "boolean"."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Differs wherever its results may: with the files that it reads, and the libraries that it uses."""

    @abstractmethod
    def __call__(self, pages: Pages, /) -> Findings: ...
