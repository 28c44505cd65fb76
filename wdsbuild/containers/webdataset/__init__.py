"""Samples as the members of tar shards.

    Rows ─▶ tar ─▶ blocks ─▶ ShardWriter ─▶ shard and its index ─▶ SplitReader ─▶ Rows

container.py  the Container, with the side files that other people's readers need
tar.py        samples as tar bytes, and back, with a codec for each format
blocks.py     a shard's blocks: their compression, checksums and index; SplitReader reads them
stock.py      the lines that open a split with stock webdataset
writer.py     ShardWriter: groups samples into blocks and numbered shards
"""
