"""Sources of different kinds in one build: plain text, templates and chat. Each takes the options that suit it."""

from collections.abc import Sequence

from wdsbuild.options.fields import OPTIONS, TRAIN, Recipe, rendering_options
from wdsbuild.options.parsing import Given


def shared_out(given: Given, tables: Sequence[Given], splits: Sequence[str | None]) -> tuple[Given, list[Given]]:
    """The options of the build as a whole, and those of each source, given the call's and each source's own.

    An option of the call is kept from the sources that it does not suit, if it suits another. `splits` has each
    source's split, or None where its documents are routed.
    """
    if not any(table.keys() & rendering_options() for table in tables):
        return given, [given | table for table in tables]
    kinds = [Recipe.of(_overridden(given, table)) for table in tables]
    if any(kind.has_answers for kind in kinds) and not kinds[0].stores_text and not kinds[0].preference:
        # The samples of all sources must be alike.
        given = {"boundaries": True} | ({} if "pack" in given else _default_packing(kinds, splits)) | given
    suited = {name: suits for name in given if (suits := OPTIONS[name].suits) and any(map(suits, kinds))}

    def own(table: Given) -> Given:
        options = _overridden(given, table)
        kind = Recipe.of(options)
        unsuited = [name for name, suits in suited.items() if name not in table and not suits(kind)]
        return {name: value for name, value in options.items() if name not in unsuited}

    return own({}), list(map(own, tables))


def _default_packing(kinds: Sequence[Recipe], splits: Sequence[str | None]) -> Given:
    """For a build with examples in it. They share rows only if the train split has plain text."""
    if any(not kind.has_answers for kind, split in zip(kinds, splits) if split in (None, TRAIN)):
        return {"pack": "best-fit"}
    return {"pack": "none", "too_long": "drop"}


def _overridden(given: Given, table: Given) -> Given:
    """A source's `chat` takes the place of the call's template, and the other way round."""
    replaced = ["template"] * bool(table.get("chat")) + ["chat"] * ("template" in table)
    return {name: value for name, value in given.items() if name not in replaced} | table
