"""Samples to files and back. docs/format.md is the specification.

base.py       Container: what each kind of file must be able to do
table.py      the table of the containers, by --format
layout.py     what a split's samples hold, and the five kinds of sample
sizing.py     how many shards a split gets
webdataset/   tar shards, and the only code that knows of tar
megatron.py   Megatron's .bin and .idx
mds/          Mosaic's MDS
huggingface/  Arrow and Parquet, for Hugging Face `datasets`
"""
