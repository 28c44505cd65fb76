"""What keeps, drops or changes documents while they are read. `read.batch.Step` is the contract.

    batch ─▶ where ─▶ transform ─▶ min_chars ─▶ decontaminate and MinHash ─▶ batch

steps.py       the table of the steps, with --min-chars and the pass over the n-grams
expression.py  the expressions of --where and --repeat, evaluated for one document
operands.py    how the values of fields and attributes compare in them
columns.py     the same expressions, evaluated over columns of attributes
where.py       --where as a step, and its place among the others
clean/         --clean and --tag
transform.py   --transform
rewrites.py    notices when a transform changes a kept field
carried.py     values of fields that a batch carries from one step to a later one
words.py       texts as hashed words
benchmark.py   --decontaminate: a benchmark's n-grams, and the search for them
minhash.py     MinHash: what --near-dedup compares
"""
