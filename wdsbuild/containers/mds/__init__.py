"""Mosaic's MDS, which StreamingDataset and llm-foundry read. docs/mds.md says what the samples hold.

container.py  the Container: a shard's bytes, index.json, and the lines that load a split
columns.py    samples as bytes: tokens, llm-foundry's turns, text and raw records
"""
