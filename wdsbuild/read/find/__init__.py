"""What the user named, as an ordered list of files.

    given.py ─┬▶ paths.py ─▶ layouts.py ─▶ StoredFile
              ├▶ hub.py ─────────────────▶ HubDataset
              └──────────────────────────▶ ArrowTable, InMemory

given.py          find_files: tells paths from datasets, tables and documents
paths.py          expands a path, folder, glob or brace range
code.py           find_code: the files that --include takes, in place of all the rules here
tree.py           what lies beside and above the files
layouts.py        leaves out the files that the tool which wrote a folder would not read
delta_log.py      the program that reads a Delta table's log with `deltalake`
ours.py           token stores and built datasets, given as inputs or lying among them
text_datasets.py  a dataset of text as an input: its shards and their splits
hub.py            a Hugging Face dataset, named as hf:NAME
"""
