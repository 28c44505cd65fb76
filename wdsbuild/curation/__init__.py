"""What keeps, drops or changes documents while they are read. `inputs.batch.Step` is the contract.

    batch ─▶ where ─▶ transform ─▶ min_chars ─▶ decontaminate and MinHash ─▶ batch

steps.py       the table of the steps, and the parser that runs them
where.py       --where
operands.py    how the values of fields compare in --where
dates.py       the dates and times that texts spell
transform.py   --transform
min_chars.py   --min-chars
words.py       texts as hashed words
arithmetic.py  the operators between numbers
runs.py        which runs of a benchmark's words are evidence of a quote
benchmark.py   --decontaminate: a benchmark's n-grams, and the search for them
signatures.py  what --near-dedup compares
ngrams.py      NgramStep: the one pass over the words that serves both
"""
