"""A dataset's folder, and all that is in it besides the shards.

manifest.py  manifest.json: what a dataset holds
ledger.py    the accounts in it
opened.py    a finished dataset, checked and ready to be read
card.py      README.md
lists.py     the lists of shards that other trainers read, and `wdsbuild index`
run.py       where run.json says that the inputs lay
claim.py     build.json: which build a folder belongs to
names.py     the check of the file names that a folder's own files give
output.py    the output folder of a dataset or a store (with lock.py, staging.py, and hub_output.py for hf://)
publish.py   a dataset in that folder: whether it is up to date, and its last files
"""
