"""Documents to samples, and samples to their places in a split. Pure numpy: nothing here reads or writes.

    lengths ─▶ packer ─▶ pieces ─▶ fill ─▶ samples ─▶ mixing, permutation

pieces.py       Pieces: which tokens of which document go where; and `fill`, which copies them there
packers.py      the ways to pack: concat, no-wrap, pad and best-fit; and their table
buffer.py       Buffer: concatenation, for documents that come a few at a time
rounds.py       the order of documents that are used several times
mixing.py       each source's quota, and their interleaving
permutation.py  the shuffle
"""
