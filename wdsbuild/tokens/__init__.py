"""The token store: encoded documents, whole and in the order in which they were read.

    TokenStore ─▶ sections, one for about 8 MB of input ─▶ columns

columns.py  what a section holds for each token, each document and each record
section.py  one section's file, written and read
limited.py  a section, read without what --limit leaves out
store.py    TokenStore: the table of the sections
drops.py    Drops: the documents that a selector leaves out, each with its reason and cause

Nothing here depends on how documents are later routed, packed or written.
"""
