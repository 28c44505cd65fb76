"""--min-chars."""

from dataclasses import dataclass

from wdsbuild.inputs.batch import Batch, Step


@dataclass(frozen=True)
class MinChars(Step):
    """It works on records, so that a conversation is kept or dropped whole, also under --split-turns."""

    least: int
    on_records = True

    @property
    def fingerprint(self) -> str:
        return repr(self)

    def __call__(self, batch: Batch, /) -> Batch:
        batch = batch.with_contents()
        short = [index for index, content in enumerate(batch.contents) if len(content) < self.least]
        return batch.drop(short, "too_short")
