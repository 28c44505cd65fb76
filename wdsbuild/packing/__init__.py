"""Ids to contexts, and contexts to their order. Pure numpy: nothing here reads or writes.

batch.py        rows of ids, stored flat
buffer.py       one stream of documents, cut into contexts
fit.py          the other ways to pack: best-fit, no-wrap and pad
permutation.py  the shuffle
mixing.py       each source's quota, and their interleaving
"""
