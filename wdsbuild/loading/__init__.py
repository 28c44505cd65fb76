"""Giving samples to a training loop: from a finished dataset, or straight from text. docs/loading.md is the manual.

    Phase ─▶ BatchSampler ─▶ indices ─┐
    OpenSplit ─▶ blocks ─┬─▶ Mixture ─┴─▶ prefetch ─▶ Collator ─▶ Framework ─▶ Loader
                         ├─▶ Dataset
                         └─▶ webdataset
    Reader ─▶ one rank's and worker's documents ─▶ Tokenizer ─▶ Buffer ─▶ stream

loader.py     Loader, and what differs between its numpy, torch and JAX versions
phase.py      the mixture's schedule, and each dataset's cursor at any step; no I/O
sampler.py    the shuffle, and which sample fills each row of each global batch; no I/O
state.py      saving a Loader's state, and resuming from it
split.py      OpenSplit: a split's blocks, fetched or cached, checked and decoded
mixture.py    the open datasets of a Loader, checked against each other
prefetch.py   the threads that read a window of steps ahead
collate.py    makes batches of samples: labels, masks, positions and padding
dataset.py    Dataset, for random access
stock.py      webdataset, which gives a stock wds.WebDataset
streaming.py  stream, which gives contexts without shards
ranks.py      this process's rank and DataLoader worker, and whether Accelerate divides the data
arguments.py  the types and checks of what a caller passes
"""
