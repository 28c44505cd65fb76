"""Mosaic's MDS, which StreamingDataset and llm-foundry read. docs/trainers.md says what the samples hold.

A plain shard has the bytes that `MDSWriter` writes for the same samples, except that raw records have no spaces.

container.py  the Container: a shard's bytes, index.json, and the lines that load a split
columns.py    samples as bytes: tokens, llm-foundry's turns, text and raw records
"""
