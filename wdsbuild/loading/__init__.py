"""Giving samples to a training loop: from a finished dataset, or straight from text. docs/loading.md is the manual.

    Phase ─▶ Shares, Turns ─▶ Plan ───┐
    OpenSplit ─▶ blocks ─┬─▶ Mixture ─┴─▶ windows ─▶ Collator ─▶ Framework ─▶ Loader
                         ├─▶ Dataset
                         └─▶ webdataset
    Reader ─▶ one consumer's documents ─▶ Tokenizer ─▶ Buffer ─▶ stream

split.py       OpenSplit: a split's blocks, fetched or cached, checked and decoded
cache.py       blocks on a local disk
mixture.py     the datasets of a Loader, checked against each other
order.py       one dataset's shuffled epoch; pure arithmetic, like the next four
turns.py       one dataset's endless sequence of epochs
shares.py      how many samples each dataset of a mixture gives
phase.py       where each dataset stands at any step, and how a change takes over
plan.py        which sample fills which slot of which step
state.py       a Loader's state, written and taken up
windows.py     the samples of many steps at a time, read ahead
threads.py     the threads that read ahead
collate.py     makes batches of samples
masks.py       the masks that labels and positions follow
sources.py     which source of a --mix gave a sample
boundaries.py  where documents start in samples that store no segment ids
framework.py   what differs between the numpy, torch and JAX loaders
loader.py      Loader
dataset.py     Dataset, for random access
stock.py       webdataset, which gives a stock wds.WebDataset
streaming.py   stream, which gives contexts without shards
consumers.py   which of stream's documents go to which rank and worker
ranks.py       the rank and worker that this process is, and whether Accelerate does the sharing out
arguments.py   checks of what a caller passes
keywords.py    the typed keywords of the functions that pass their options on
"""
