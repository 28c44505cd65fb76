"""The one pass over the documents' words, which looks for a benchmark and makes signatures."""

from dataclasses import dataclass

import numpy as np

from wdsbuild.curation.benchmark import Benchmark
from wdsbuild.curation.signatures import BINS, SIGNATURE, signatures_of
from wdsbuild.curation.words import Words
from wdsbuild.documents import CONTAMINATED, Parsed, text_of
from wdsbuild.fingerprints import digest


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
        if self.signs:
            parsed.columns[SIGNATURE] = np.empty((len(texts), BINS), np.uint16)
        matches: dict[int, str] = {}
        for first, words in Words.in_lots(texts):
            if self.signs:
                parsed.columns[SIGNATURE][first : first + len(words)] = signatures_of(words)
            if self.benchmark:
                matches |= {first + text: item for text, item in self.benchmark.first_matches(words).items()}
        return parsed.skipping(list(matches), CONTAMINATED, list(matches.values()))
