"""--where on text: the step that filters records."""

from wdsbuild.curate.expression import Expression
from wdsbuild.read.batch import Batch, Step
from wdsbuild.read.documents import FILTERED, Skip
from wdsbuild.read.mappers import as_fields, field


class Where(Step):
    on_records = True

    def __init__(self, expression: str, text_key: str) -> None:
        self.expression = Expression(expression)
        self._text_key = text_key
        self.fields = self.expression.names

    @property
    def fingerprint(self) -> str:
        return self.expression.cause

    def __call__(self, batch: Batch, /) -> Batch:
        batch, _ = batch.apply(self._check)
        return batch

    def _check(self, record: object) -> None:
        record = as_fields(record, self._text_key)
        values = {}
        for name in self.expression.names:
            try:
                values[name] = field(record, name)
            except KeyError:
                continue
        if not self.expression.evaluate(values, bool):
            raise Skip(FILTERED, self.expression.cause)
