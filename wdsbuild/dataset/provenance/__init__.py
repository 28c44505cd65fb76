"""Where a dataset's tokens came from, and what became of each record. docs/format.md specifies these files.

    sample ─▶ undo the shuffle and the mix ─▶ pieces ─▶ row of documents/ ◀─ ids ◀─ --id

index.py     provenance/index.json: the list of the other files, and the order of each split's samples
tables.py    the Parquet tables, written and searched
contents.py  the hashes and signatures of a split's texts
lookup.py    Provenance: the questions that `trace` and `inspect` ask
funnel.py    provenance/funnel.json: each source's records by fate, for the report
"""
