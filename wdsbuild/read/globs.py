"""The patterns of --include, and why a file of a tree is left out by its path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from wdsbuild.errors import UsageError, first_line

GIT = "git"
HIDDEN = "hidden"
NOT_INCLUDED = "not_included"


@dataclass(frozen=True)
class Globs:
    """A pattern matches at any depth, unless it starts with / or ./. As in a shell, * matches no leading dot.

    >>> globs = Globs(("*.{c,h}", "/docs/**", ".github/*.yml"))
    >>> [globs.why_left_out(path) for path in ("a/b.h", "docs/a/b.md", "a/.github/ci.yml")]
    [None, None, None]
    >>> [globs.why_left_out(path) for path in ("a/docs/b.md", ".cache/b.h", "a/.git/b.h")]
    ['not_included', 'hidden', 'git']
    """

    patterns: tuple[str, ...]

    def why_left_out(self, path: str) -> str | None:
        if is_in_git(path):
            return GIT
        if _matcher(self.patterns)(path):
            return None
        return HIDDEN if "/." in f"/{path}" and _matcher(self.patterns, matches_hidden=True)(path) else NOT_INCLUDED


def is_in_git(path: str) -> bool:
    return "/.git/" in f"/{path}/"


@cache
def _matcher(patterns: tuple[str, ...], matches_hidden: bool = False) -> Callable[[str], bool]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.FORCEUNIX | (glob.DOTGLOB if matches_hidden else 0)
    try:
        return glob.compile([_from_the_top(pattern) for pattern in patterns], flags=flags).match
    except Exception as error:  # The library's errors have no public base.
        raise UsageError(f"--include cannot be used ({first_line(error)}). Give a simpler pattern.") from None


def _from_the_top(pattern: str) -> str:
    whole = f"{pattern}**" if pattern.endswith("/") else pattern
    return whole.partition("/")[2] if whole.startswith(("/", "./")) else f"**/{whole}"
