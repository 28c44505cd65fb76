"""A dataset's folder, and all that is in it besides the shards.

manifest.py  manifest.json: what a dataset holds, with the ledger
opened.py    a finished dataset, checked and ready to be read
card.py      README.md
lists.py     the lists of shards that other trainers read, and `wdsbuild index`
claim.py     build.json: which build a folder belongs to
guards.py    the check of the file names that a folder gives, and the folder's lock
output.py    OutputFolder, of a dataset or a store (with staging.py, and hub_output.py for hf://)
publish.py   a dataset in that folder: whether it is up to date, and its last files
earlier.py   the datasets that --after and --exclude name
provenance/  where the tokens came from
"""
