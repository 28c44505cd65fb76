"""The accounts of a dataset: where every document and every token went."""

import msgspec

from wdsbuild.curation.benchmark import BenchmarkCounts

TOP_MATCHES = 10


class Losses(msgspec.Struct):
    """What was lost after it had been encoded, by reason."""

    documents: dict[str, int] = {}
    tokens: dict[str, int] = {}
    truncated_documents: int = 0

    def count(self, reason: str, *, documents: int = 0, tokens: int = 0) -> None:
        if documents:
            self.documents[reason] = self.documents.get(reason, 0) + documents
        if tokens:
            self.tokens[reason] = self.tokens.get(reason, 0) + tokens

    def add(self, other: "Losses") -> None:
        for reason, documents in other.documents.items():
            self.count(reason, documents=documents)
        for reason, tokens in other.tokens.items():
            self.count(reason, tokens=tokens)
        self.truncated_documents += other.truncated_documents


class TokenLedger(msgspec.Struct):
    """made + padding + repeated = written + dropped."""

    made: int = 0
    padding: int = 0
    repeated: int = 0
    written: int = 0
    dropped: dict[str, int] = {}
    trained: int = 0
    """How many of the written tokens are targets."""

    @property
    def balances(self) -> bool:
        return self.made + self.padding + self.repeated == self.written + sum(self.dropped.values())

    def add(self, other: "TokenLedger") -> None:
        self.made += other.made
        self.padding += other.padding
        self.repeated += other.repeated
        self.written += other.written
        self.trained += other.trained
        reasons = sorted(self.dropped.keys() | other.dropped.keys())
        self.dropped = {reason: self.dropped.get(reason, 0) + other.dropped.get(reason, 0) for reason in reasons}


class DocumentLedger(msgspec.Struct):
    """read = kept + skipped."""

    read: int = 0
    kept: int = 0
    skipped: dict[str, int] = {}
    truncated: int = 0
    """Documents whose end was cut off."""

    @property
    def balances(self) -> bool:
        return self.read == self.kept + sum(self.skipped.values())


class Ledger(msgspec.Struct):
    documents: DocumentLedger
    tokens: TokenLedger
    """Of all splits but subsets and raw records."""
    length_histogram: list[int]
    """Entry k counts the tokenized documents whose length is at least 2**k, and under 2**(k + 1)."""
    surrogates_replaced: int
    bad_files: int
    problems: list[str]
    passed_over: int
    passed_over_names: list[str]
    unknown_tokens: int = 0
    """How many of the tokens made stand for text that the tokenizer cannot spell."""
    benchmarks: list[BenchmarkCounts] = []
    top_matches: dict[str, int] = {}
    """The places of the TOP_MATCHES items of the benchmarks that dropped the most documents, and how many."""
    remarks: dict[str, int] = {}
    """How many of the tokenized examples have each remark, such as "unused field: score"."""
