"""ISA-L's output can depend on the address of its compressor.

That shows only if the address hashes like the first bytes of the input, and those come again. So the tests compress
thousands of inputs that start differently, and repeat their start.
"""

import gzip
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from wdsbuild.containers.webdataset.blocks import BlockWriter
from wdsbuild.containers.webdataset.tar import END, JsonList


def test_compressors_at_different_addresses_write_the_same_shard():
    generator = random.Random(0)
    starts = [generator.randbytes(16) for _ in range(10_000)]
    blocks = [start + b"-" + start[2:] + bytes(400) for start in starts]
    sinks = [io.BytesIO() for _ in range(4)]
    for stream in [BlockWriter(sink, compressed=True) for sink in sinks]:
        for block in blocks:
            stream.write(block, last=block is blocks[-1])
    assert len({sink.getvalue() for sink in sinks}) == 1
    assert gzip.decompress(sinks[0].getvalue()) == b"".join(blocks) + END


def test_open_lm_members_do_not_depend_on_the_stack_that_holds_their_compressor():
    starts = np.random.default_rng(0).integers(0, 50257, (5000, 4))
    rows = np.hstack([starts, starts, np.zeros((5000, 170), np.int64)])
    member = JsonList("input_ids", "uint16")
    all_started = threading.Barrier(4)

    def encode(_):
        all_started.wait()
        return b"".join(map(member.encode, rows))

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(encode, range(4)))) == 1
