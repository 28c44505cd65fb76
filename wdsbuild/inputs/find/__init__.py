"""What the user named, as an ordered list of files.

    given.py ─┬▶ paths.py ─▶ layouts/ ─▶ StoredFile
              ├▶ hub.py ───────────────▶ HubDataset
              ├▶ arrow_table.py ───────▶ ArrowTable
              └────────────────────────▶ InMemory

given.py        find_files: tells paths from datasets, tables and documents
paths.py        expands a path, folder, glob or brace range
layouts/        leaves out the files that the tool which wrote a folder would not read
ours.py         token stores and built datasets, given as inputs or lying among them
hub.py          a Hugging Face dataset, named as hf:NAME
arrow_table.py  an Arrow table in memory
"""
