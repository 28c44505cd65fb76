"""Arrow and Parquet, for Hugging Face `datasets`. pyarrow is imported where it is used, since that takes time.

The bytes of a shard may change with pyarrow's version, but its `content_xxh3` does not. The checksums in an Arrow
shard's `.blocks` file are XXH3-64; Parquet's pages have their own.

container.py     what the two share: a shard is a run of blocks, and each block is one record batch
columns.py       samples to the columns that trainers read, and back
record_types.py  the types of a raw split's columns
arrow.py         the folders of `save_to_disk`
parquet.py       the files of `load_dataset`
"""
