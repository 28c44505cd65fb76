"""--decontaminate and MinHash. They are one step, so that the words of each text are found and hashed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from wdsbuild.curation.benchmark import Benchmark
from wdsbuild.curation.signatures import NGRAM, SIGNATURE, Signer
from wdsbuild.curation.words import Words, unescaped
from wdsbuild.documents import CONTAMINATED, own_text_of, text_of
from wdsbuild.fingerprints import digest
from wdsbuild.inputs.batch import Batch, Step
from wdsbuild.long_text import Text

_EXCERPTS_AT_A_TIME = 64


@dataclass(frozen=True)
class NgramStep(Step):
    """Drops the documents that quote `benchmark`, and with `minhash` adds each one's signature."""

    benchmark: Benchmark | None
    minhash: bool

    @property
    def attributes(self) -> dict[str, str]:
        return {SIGNATURE: "<u2"} if self.minhash else {}

    @property
    def fingerprint(self) -> str:
        return digest(self.benchmark and self.benchmark.fingerprint, self.minhash)

    def __call__(self, batch: Batch, /) -> Batch:
        texts = list(map(text_of, batch.contents))
        own_texts = list(map(own_text_of, batch.contents)) if self.minhash else []
        signer = Signer(len(own_texts))
        is_one_pass = self.benchmark is not None and own_texts == texts
        if not is_one_pass:
            for first, words in Words.in_lots(own_texts, NGRAM):
                signer.add(first, words)
        matches: dict[int, str] = {}
        if benchmark := self.benchmark:
            for first, words in Words.in_lots(texts, max(NGRAM, *benchmark.lengths)):
                if is_one_pass:
                    signer.add(first, words)
                for text, item in benchmark.first_matches(words).items():
                    matches.setdefault(first + text, item)
            for text, item in _escaped_matches(benchmark, texts):
                matches.setdefault(text, item)
        if self.minhash:
            batch = batch.with_attribute(SIGNATURE, signer.signatures)
        return batch.drop(list(matches), CONTAMINATED, list(matches.values()))


def _escaped_matches(benchmark: Benchmark, texts: Sequence[Text]) -> Iterator[tuple[int, str]]:
    """The texts that quote the benchmark within a string of JSON, each with the item's place."""
    escaped = (index for index, text in enumerate(texts) if not isinstance(text, str) or "\\" in text)
    excerpts = ((index, excerpt) for index in escaped for excerpt in unescaped(texts[index]))
    while some := list(islice(excerpts, _EXCERPTS_AT_A_TIME)):
        for first, words in Words.in_lots([excerpt for _, excerpt in some], max(benchmark.lengths)):
            for number, item in benchmark.first_matches(words).items():
                yield some[first + number][0], item
