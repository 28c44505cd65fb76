"""Compressions, archives and text encodings, undone.

    stored bytes ─▶ decompress ─▶ archive members ─▶ without side members ─▶ UTF-8

streams.py       ByteReader, decompression, and conversion to UTF-8
archives.py      the members of tar and zip archives
side_members.py  passes over the members of a WebDataset that only describe another
member_check.py  refuses members of several splits, and stray text files among records
"""
