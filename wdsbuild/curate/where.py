"""--where on text: the steps that filter records, each placed where all its names are known.

A name means the first of these that there is: an attribute that a step gives, a field of the input, `tokens` or `bytes`
of the encoded document, or a field that a transform adds. The first records of the input show which fields it has.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from wdsbuild.curate.carried import Values, put, take, values_at
from wdsbuild.curate.expression import Expression
from wdsbuild.errors import InputError, UsageError
from wdsbuild.options.table import Reading
from wdsbuild.read.attributes import MEASURES
from wdsbuild.read.batch import Batch, Step
from wdsbuild.read.documents import FILTERED, Skip
from wdsbuild.read.files import InputFile
from wdsbuild.read.parser import note_fields
from wdsbuild.read.peek import first_fields


class Filters:
    """The --where of a source whose text is in `files`. `given` names the attributes that its steps give."""

    def __init__(self, reading: Reading, files: Sequence[InputFile], given: Collection[str]) -> None:
        self._text_key = reading.text_key
        self._given = set(given)
        expressions = list(map(Expression, reading.where))
        names = {name for expression in expressions for name in expression.names} - self._given
        self.names = sorted(names)
        """The names that it uses, but for those of attributes."""
        bracketed = {name for expression in expressions for name in expression.term.bracketed}
        measures = names.intersection(MEASURES).difference(reading.keep)
        in_doubt = (names if reading.transform else measures) - bracketed
        self._computed = in_doubt - first_fields(files, sorted(in_doubt), reading)
        """The names that are no fields of the input."""
        self.measures = measures & self._computed
        """Those of `tokens` and `bytes` that it uses for the size of a document."""
        self.own_measures = names.intersection(MEASURES) - self.measures
        """Those that it uses for a field."""
        self.unasked_fields = measures - self.measures - bracketed
        """Those of them that neither --keep nor brackets ask for."""
        self.on_measures = [one for one in expressions if self.measures.intersection(one.names)]
        """These run after tokenizing, on the token store."""
        self._on_records = [one for one in expressions if one not in self.on_measures]

    def refuse_measures(self, owner: str, remedy: str) -> None:
        """For an `owner` that runs nothing after tokenizing."""
        for expression in self.on_measures:
            name = min(self.measures.intersection(expression.names))
            raise UsageError(
                f'{owner} cannot apply {expression.cause}: the first records have no field "{name}", and only a build '
                f'filters by the size of a document. {remedy} If later records have that field, write _["{name}"].'
            )

    def among(self, steps: Sequence[Step]) -> list[Step]:
        """The other steps with the filters in their places."""
        steps = sorted(steps, key=lambda step: not step.on_records)
        transforms = [number for number, step in enumerate(steps) if step.fields is None]
        first: list[Step] = []
        after: list[list[Step]] = [[] for _ in steps]
        measures = tuple(sorted(self.measures))
        if self._computed:
            first.append(_NotInInput(tuple(sorted(self._computed)), measures, self._text_key))
        if transforms and measures:
            after[transforms[-1]].append(_NotComputed(measures, self._text_key))
        for number, expression in enumerate(self._on_records):
            given = tuple(name for name in expression.names if name in self._given)
            computed = tuple(name for name in expression.names if name in self._computed)
            own = tuple(name for name in expression.names if name not in (*given, *computed))
            givers = [place for place, step in enumerate(steps) if step.attributes.keys() & given]
            places = sorted({*givers, *(transforms if computed else ())})
            column = f"--where {number}"
            first.append(Where(expression, self._text_key, column, (*own, *computed), own, is_last=not places))
            for place in places:
                is_on_records = steps[place].on_records
                where = Where(expression, self._text_key, column, (), (), given, place == places[-1], is_on_records)
                after[place].append(replace(where, awaited=computed) if place in transforms else where)
        return first + [one for step, following in zip(steps, after) for one in (step, *following)]


@dataclass(frozen=True)
class Where(Step):
    """Drops the documents for which an expression does not hold, once it has a value for each of its names.

    One that has to wait is several such steps. They hand the values that are known on under the name `column`.
    """

    expression: Expression
    text_key: str
    column: str
    fields: tuple[str, ...] = ()
    own: tuple[str, ...] = ()
    """The fields of the input that it takes here. One that a record lacks is null."""
    given: tuple[str, ...] = ()
    """The attributes that it takes here, if the batch has them."""
    is_last: bool = True
    """Whether a name that is still unknown is null."""
    on_records: bool = True
    awaited: tuple[str, ...] = ()
    """The fields that it takes here, if the transform before it has added them."""

    @property
    def fingerprint(self) -> str:
        return self.expression.cause + ("" if self.is_last else f", with {self.own} of the input")

    def __call__(self, batch: Batch, /) -> Batch:
        if self.awaited:
            batch = note_fields(batch, self.awaited, self.text_key)
        if self.column in batch.attributes:
            batch, known = take(batch, self.column)
        else:
            known = [dict.fromkeys(self.own) for _ in batch.records]
        for name in batch.attributes.keys() & self.given:
            for values, value in zip(known, batch.attributes[name].tolist()):
                values[name] = value
        remaining = iter(known)
        if self.on_records:
            batch, known = batch.apply(lambda record: self._check(next(remaining), record))
        else:
            batch, known = replace(batch, records=list(known)).apply(lambda _: self._check(next(remaining), None))
            for fault in batch.faults.values() if batch.stops_at_fault else ():
                raise InputError(f"{batch.file}: {fault}. To go on past bad records, pass --on-error skip.")
            batch = replace(batch, records=[])
        return batch if self.is_last else put(batch, self.column, known)

    def _check(self, values: Values, record: object) -> Values:
        values |= values_at(record, self.own, self.text_key)
        if self.awaited:
            values = values_at(record, self.awaited, self.text_key) | values
        is_due = self.is_last or len(values) == len(self.expression.names)
        if is_due and not self.expression.evaluate(values, bool):
            raise Skip(FILTERED, self.expression.cause)
        return values


@dataclass(frozen=True)
class _NotInInput(Step):
    """Refuses a record with a field that the first records lacked, and whose name was given another meaning."""

    optional_fields: tuple[str, ...] = ()
    measures: tuple[str, ...] = ()
    """Those of them that mean the size of a document."""
    text_key: str = "text"
    on_records = True

    @property
    def fingerprint(self) -> str:
        return repr(self)

    def __call__(self, batch: Batch, /) -> Batch:
        batch, found = batch.apply(lambda record: values_at(record, self.optional_fields, self.text_key))
        for name in (name for values in found for name in values):
            meaning = "the size of a document" if name in self.measures else "what a transform adds"
            raise InputError(
                f'A record of {batch.file} has the field "{name}". The first records do not, so --where took that '
                f'name for {meaning}. To mean the field, write _["{name}"].'
            )
        return batch


@dataclass(frozen=True)
class _NotComputed(Step):
    """Refuses a transform's field that has the name of a measure, since --where would pass it over."""

    names: tuple[str, ...]
    text_key: str
    on_records = True

    @property
    def fingerprint(self) -> str:
        return repr(self)

    def __call__(self, batch: Batch, /) -> Batch:
        return batch.apply(self._check)[0]

    def _check(self, record: object) -> None:
        for name in values_at(record, self.names, self.text_key):
            raise UsageError(
                f'A transform adds the field "{name}", but in --where that is the size of a document. Rename the field.'
            )
