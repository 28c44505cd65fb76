"""plain_loop.py TOKENIZER_JSON WORKERS OUT FILE...: lm_dataformat, Python lists and wds.ShardWriter."""

import os
import random
import sys

import lm_dataformat
import numpy as np
import tokenizers
import webdataset as wds

CONTEXT, FLUSH_EVERY = 2048, 10_000


def flush():
    whole = len(tokens) - len(tokens) % CONTEXT
    for start in range(0, whole, CONTEXT):
        writer = validation if rng.random() < 0.1 else train
        context = np.array(tokens[start : start + CONTEXT], dtype)
        writer.write({"__key__": f"sample_{writer.total}", "input_ids.npy": context})
    del tokens[:whole]


if __name__ == "__main__":
    tokenizer_json, _, out, *files = sys.argv[1:]
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_json).compile()
    eos = tokenizer.get_vocab_size() - 1  # Right for GPT-2, and any id takes the same time.
    tokens, rng, dtype = [], random.Random(0), np.min_scalar_type(eos)
    os.makedirs(out)
    with wds.ShardWriter(f"{out}/train-%06d.tar.gz") as train, wds.ShardWriter(f"{out}/val-%06d.tar.gz") as validation:
        for number, text in enumerate(lm_dataformat.Reader(files).stream_data(), 1):
            tokens += tokenizer.encode(text).ids
            tokens.append(eos)
            if number % FLUSH_EVERY == 0:
                flush()
        flush()
