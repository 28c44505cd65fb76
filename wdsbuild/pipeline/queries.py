"""What --where, --repeat and --group-by ask of a source's attributes, checked before any work."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from wdsbuild.curate.rewrites import rewrite_warning
from wdsbuild.errors import UsageError, masked, warn
from wdsbuild.options.table import TRAIN, Reading
from wdsbuild.pipeline.source import Source
from wdsbuild.read.attributes import MEASURES, TOKENS
from wdsbuild.read.peek import first_fields
from wdsbuild.store.manifest import OpenStore

if TYPE_CHECKING:  # At run time these are imported where they are used, since importing Jinja takes time.
    from wdsbuild.curate.where import Filters
    from wdsbuild.select.query import Queries, Query


def load_queries(source: Source, filters: "Filters | None", given: Collection[str]) -> Reading:
    """Give the source its queries. Returns how to read its text: with --keep for each further field that they use.

    `given` names the attributes that the source's steps give.
    """
    has_train = source.split in (None, TRAIN)
    if "repeat" in source.options and not has_train:
        raise UsageError("--repeat acts on train alone. Leave it out here.")
    repeats = [source.recipe.repeat] if source.recipe.repeat and has_train else []
    groups = list(filter(None, [source.route.group_by]))
    for store in source.stores:
        _meant_in(store, source.reading.keep if not source.files else (), "--keep")
        for name, attribute in _meant_in(store, groups, "--group-by").items():
            if name != attribute:
                raise UsageError(
                    f"The store {store.name} spells that attribute {attribute}. Pass --group-by {attribute}."
                )

    own_measures = {*source.reading.keep, *(filters.own_measures if filters else ())}.intersection(MEASURES)
    if filters:
        warn(*map(_on_field_for_measure, sorted(filters.unasked_fields)))
        late = [expression.text for expression in filters.on_measures]
        unapplied = [_unapplied(source.reading.where, store) for store in source.stores]
        source.filters = _queries(source, "--where", late, unapplied, own_measures)
    if repeats:
        from wdsbuild.select.query import refuse_wrong_constant

        refuse_wrong_constant(repeats[0])
    source.repeat = _queries(source, "--repeat", repeats, [repeats] * len(source.stores), own_measures)

    used = [
        name for own in (source.filters, source.repeat) if own for query in own.of_text for name in query.attributes
    ]
    known = {*given, *source.reading.keep, *set(MEASURES).difference(own_measures)}
    further = [name for name in dict.fromkeys([*groups, *used]) if name not in known]
    return source.reading.replace(keep=(*source.reading.keep, *further))


def _unapplied(expressions: Sequence[str], store: OpenStore) -> list[str]:
    return [expression for expression in expressions if masked(expression) not in store.reading.where]


def _meant_in(store: OpenStore, names: Sequence[str], flag: str) -> dict[str, str]:
    """The store's attribute for each name."""
    if not names:
        return {}
    from wdsbuild.curate.columns import attributes_for

    return attributes_for(names, {*store.tokens.attributes, *MEASURES}, flag, f"The store {store.name}")


def _queries(
    source: Source, flag: str, of_text: Sequence[str], of_stores: Sequence[Sequence[str]], own_measures: Collection[str]
) -> "Queries | None":
    """`of_stores` has the expressions for each store. `own_measures` are the text's fields `tokens` and `bytes`."""
    of_text = of_text if source.files else ()
    if not (of_text or any(of_stores)):
        return None
    from wdsbuild.curate.expression import Expression
    from wdsbuild.select.query import Queries, Query

    ambiguous: set[str] = set()

    def checked(text: str, store: OpenStore | None) -> Query:
        expression = Expression(text, flag)
        attributes = _meant_in(store, expression.names, flag) if store else {name: name for name in expression.names}
        measures = [name for name in attributes.values() if _is_measure(source, name, own_measures)]
        query = Query(expression, attributes, bool(measures))
        _refuse_missing_measures(source, query, measures)
        _refuse_lost_values(source, query, store)
        ambiguous.update(_also_fields(measures, flag, source, store))
        return query

    by_folder = {}
    for store, texts in zip(source.stores, of_stores):
        queries = [checked(text, store) for text in texts]
        # From text, those on measures run last. The first that a document fails is its cause.
        by_folder[store.tokens.folders[0].url] = sorted(queries, key=lambda query: query.uses_measures)
    skips_faults = any(own.on_error == "skip" for own in (source.reading, *(one.reading for one in source.stores)))
    for_text = [checked(text, None) for text in of_text]
    warn(*(_on_measure_for_field(name, flag) for name in sorted(ambiguous)))
    return Queries(for_text, by_folder, skips_faults)


def _is_measure(source: Source, name: str, own_measures: Collection[str]) -> bool:
    """Whether a name means the size of a document. It must do so in all parts of the source, or in none."""
    if name not in MEASURES:
        return False
    is_field = {name in store.tokens.attributes for store in source.stores}
    if source.files:
        is_field.add(name in own_measures)
    if len(is_field) > 1:
        raise UsageError(
            f'In one part of {source.name}, "{name}" is a field of the records, and in another the size of a document. '
            f"Read all with --keep {name}, or give each as a source of a --mix."
        )
    return not is_field.pop()


def _also_fields(measures: Sequence[str], flag: str, source: Source, store: OpenStore | None) -> list[str]:
    """Those of `measures` that the records have as fields too. `store` is None for the source's text."""
    if store:
        return [name for name in measures if name in store.manifest.counts.tally.found_fields]
    if flag == "--where":  # `Filters` has looked, and took such a name for the field.
        return []
    return sorted(first_fields(source.files[:1], measures, source.reading))


def _on_measure_for_field(name: str, flag: str) -> str:
    return (
        f'{flag} takes "{name}" for the size of a document, and not for the records\' own field of that name. '
        f"To mean the field, read the text with --keep {name}."
    )


def _on_field_for_measure(name: str) -> str:
    return (
        f'--where takes "{name}" for the records\' own field, and not for the size of a document. To say so, write '
        f'_["{name}"]. To mean the size, tokenize first, and give the --where to a build from the store.'
    )


def _refuse_missing_measures(source: Source, query: "Query", measures: Sequence[str]) -> None:
    cause = query.expression.cause
    for name in measures:
        if name in query.expression.term.bracketed:
            raise UsageError(
                f'{cause} names the field "{name}" of the records, which was not kept. Read the text with '
                f"--keep {name}; or for the size of a document, write {name} without brackets."
            )
        if source.is_raw or (name == TOKENS and source.recipe.stores_text):
            raise UsageError(
                f"{cause} needs each document's {name}, and {source.name} is not tokenized. "
                f"Use len({source.reading.text_key}) in a --where instead."
            )


def _refuse_lost_values(source: Source, query: "Query", store: OpenStore | None) -> None:
    """`store` is None if the query is for the source's text."""
    expression = query.expression
    if store is None:
        if source.reading.text_key in query.attributes:
            remedy = "Use bytes for its length, or test it in a --where of its own."
            raise UsageError(f"{expression.cause} runs after tokenizing, where the text is gone. {remedy}")
    elif source.reading.transform and expression.flag == "--where":
        for name in query.attributes.values():
            if rewrite_warning(name) in store.manifest.counts.tally.warnings:
                raise UsageError(
                    f'{expression.cause} asks for "{name}" before the --transform, which changes it, and the store '
                    f"{store.name} has only the new value. To filter by that, leave --transform out."
                )
