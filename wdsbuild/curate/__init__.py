"""What keeps, drops or changes documents while they are read. `read.batch.Step` is the contract.

    batch ─▶ where ─▶ transform ─▶ min_chars ─▶ decontaminate and MinHash ─▶ batch

steps.py      the table of the steps, with --min-chars and the pass over the n-grams
where.py      --where, and how the values of fields compare in it
transform.py  --transform
words.py      texts as hashed words
benchmark.py  --decontaminate: a benchmark's n-grams, and the search for them
minhash.py    MinHash: what --near-dedup compares
"""
