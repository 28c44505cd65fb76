"""From files, datasets and iterables to documents.

find_sources ─▶ Source ─▶ read_chunks ─▶ Chunk ─▶ parse ─▶ documents, and a Tally of the rest
                          cheap, in order         in any process

sources.py    what the user named, as an ordered list (with origins.py, folders.py and hub.py)
formats.py    tells a file's format, and cuts it into chunks
              (with kinds.py, streams.py, archives.py, jsontext.py, delimited.py, columnar.py and marks.py)
documents.py  decodes a chunk (with records.py), and lets a Picker make documents of its records
reader.py     all three steps, as one iterable
"""
