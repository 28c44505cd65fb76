"""A finished dataset to batches. docs/loading.md is the manual.

    Source ─▶ blocks ─▶ windows ─▶ Collator ─▶ Loader
      │                    ▲
      └─▶ Dataset        Order

source.py     a split's blocks: fetched or cached, checked and decoded
cache.py      blocks on a local disk
order.py      which sample fills which slot of which step; pure arithmetic
windows.py    the samples of many steps at a time, read ahead
threads.py    the threads that read ahead
collate.py    samples to what a model takes
loader.py     Loader, and its state
dataset.py    Dataset, for random access
stock.py      a stock wds.WebDataset
streaming.py  contexts on the fly, without shards
consumers.py  which of its documents go to which rank and worker
arguments.py  checks of what a caller passes, and the rank of this process
"""
