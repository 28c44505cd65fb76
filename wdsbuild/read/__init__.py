"""From files, datasets and iterables to documents.

    find/ ─▶ InputFile ─▶ unwrap/ ─▶ formats/ ─▶ Chunk ─▶ Parser.parse ─▶ Batch
                          └─ cut.py: cheap, in order ─┘   └ in any process ┘

find/          what the user named, as an ordered list of files
files.py       InputFile, and its two plain kinds: a file in a storage, and a Python iterable
parts.py       a huge file in parts, which workers read side by side
filetypes.py   the table of formats; tells what a file is, by its name and its first bytes
splits.py      the splits that names show, such as train.jsonl and test.jsonl
corpus.py      sorts a corpus's files by split, and refuses files that are no part of it
repeats.py     refuses files that may hold the same documents twice
partitions.py  the fields that folders such as lang=en stand for
globs.py       the patterns of --include
code.py        a tree of code under --include: each file is one record, or is left out with a reason
unwrap/        undoes compressions, archives and text encodings
formats/       cuts each format between records, and decodes the records
cut.py         takes a file through unwrap/ and formats/, and gathers the fragments into chunks
chunks.py      Chunk, and the Fragments (runs of undecoded records of one file) that it holds
mappers.py     Mapper, which takes from a record what is to be encoded
pages.py       which files are web pages or crawls, and which pages are strays
parser.py      Parser: the one loop from chunks to batches, up to --limit
peek.py        which fields the first records have
places.py      reads records again by their places
batch.py       Batch: some documents as columns; and Step, which curates one
attributes.py  attributes: their names, their types, and the column that holds one
documents.py   a document's content, and the Tally of what became of the records
remarks.py     counted facts about how examples were made
"""
