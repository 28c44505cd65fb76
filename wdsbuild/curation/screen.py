"""The one pass over the documents' words, which looks for a benchmark and makes signatures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from wdsbuild.curation.benchmark import Benchmark
from wdsbuild.curation.signatures import NGRAM, SIGNATURE, Signer
from wdsbuild.curation.words import Words, unescaped
from wdsbuild.documents import CONTAMINATED, Parsed, own_text_of, text_of
from wdsbuild.fingerprints import digest
from wdsbuild.long_text import Text

_EXCERPTS_AT_A_TIME = 64


@dataclass(frozen=True)
class WordScreen:
    benchmark: Benchmark | None
    signs: bool

    @property
    def columns(self) -> dict[str, str]:
        return {SIGNATURE: "<u2"} if self.signs else {}

    @property
    def fingerprint(self) -> str:
        return digest(self.benchmark and self.benchmark.fingerprint, self.signs)

    def __call__(self, parsed: Parsed, /) -> Parsed:
        texts = list(map(text_of, parsed.contents))
        own_texts = list(map(own_text_of, parsed.contents)) if self.signs else []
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
        if self.signs:
            parsed.columns[SIGNATURE] = signer.signatures
        return parsed.skipping(list(matches), CONTAMINATED, list(matches.values()))


def _escaped_matches(benchmark: Benchmark, texts: Sequence[Text]) -> Iterator[tuple[int, str]]:
    """The texts that quote the benchmark within a string of JSON, each with the item's place."""
    escaped = (index for index, text in enumerate(texts) if not isinstance(text, str) or "\\" in text)
    excerpts = ((index, excerpt) for index in escaped for excerpt in unescaped(texts[index]))
    while some := list(islice(excerpts, _EXCERPTS_AT_A_TIME)):
        for first, words in Words.in_lots([excerpt for _, excerpt in some], max(benchmark.lengths)):
            for number, item in benchmark.first_matches(words).items():
                yield some[first + number][0], item
