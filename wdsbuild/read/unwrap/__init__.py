"""Compressions, archives and text encodings, undone.

    stored bytes ─▶ decompress ─▶ archive members ─▶ without side members ─▶ UTF-8

streams.py   ByteReader, FileType, decompression, and conversion to UTF-8
archives.py  the members of tar and zip archives
members.py   passes over members that only describe another, and refuses an archive that is not one corpus
"""
