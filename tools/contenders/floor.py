"""floor.py TOKENIZER WORKERS OUT FILE...: decompress, parse and tokenize with tokenizers 1.x. Writes nothing.

TOKENIZER is a tokenizer.json or a hub name.
"""

import multiprocessing
import os
import sys

import msgspec
import numpy as np
import tokenizers
import zstandard

BATCH = 1024


class Record(msgspec.Struct):
    text: str


def count_tokens(file):
    with zstandard.open(file) as stream:
        texts = [record.text for record in msgspec.json.Decoder(Record).decode_lines(stream.read())]
    total = 0
    for start in range(0, len(texts), BATCH):
        total += sum(
            np.from_dlpack(done.ids_dlpack).size for done in tokenizer.encode_batch(texts[start : start + BATCH])
        )
    return total


if __name__ == "__main__":
    name, workers, _, *files = sys.argv[1:]
    tokenizers.set_max_threads(1)
    load = tokenizers.Tokenizer.from_file if os.path.exists(name) else tokenizers.Tokenizer.from_pretrained
    tokenizer = load(name).compile()
    with multiprocessing.get_context("fork").Pool(int(workers)) as pool:
        print(sum(pool.imap_unordered(count_tokens, files)))
