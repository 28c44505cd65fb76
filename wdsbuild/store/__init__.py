"""The token store: encoded documents, whole and in the order in which they were read.

    files ─▶ units of work ─▶ tokenize ─▶ sections ─▶ TokenStore

work_units.py  cuts the inputs into units of work, and says which process reads each
tokenize.py    the tasks that turn each unit into a section
columns.py     what a section holds for each token, each document and each record
section.py     one section's file, written and read
attributes.py  how a section holds an attribute
old_bytes.py   counts the bytes of each text from its ids, in a store that was made without them
tokens.py      TokenStore: the table of the sections
manifest.py    a store that `wdsbuild tokenize` has kept: its manifest, and OpenStore
output.py      such a store in its output folder

A build keeps its sections in the work directory. Nothing here depends on how documents are later routed or packed.
"""
