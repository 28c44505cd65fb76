"""with_litdata.py [--by-document] TOKENIZER_JSON WORKERS OUT FILE...: litdata.optimize on the floor's own reader.

litdata's cost is by the item, and TokensLoader reads across items, so it does best with a batch of documents as one.
`--by-document` gives it an item for each document, which keeps their boundaries.
"""

import sys
from functools import cache, partial

import litdata
import msgspec
import numpy as np
import tokenizers
import torch
import zstandard

BATCH = 1024


class Record(msgspec.Struct):
    text: str


@cache
def load(tokenizer_json):
    tokenizers.set_max_threads(1)
    return tokenizers.Tokenizer.from_file(tokenizer_json).compile()


def tokenize(file, tokenizer_json, by_document):
    tokenizer = load(tokenizer_json)
    eos = np.array([tokenizer.get_vocab_size() - 1])
    dtype = np.uint16 if eos[0] < 2**16 else np.int32
    with zstandard.open(file) as stream:
        texts = [record.text for record in msgspec.json.Decoder(Record).decode_lines(stream.read())]
    for start in range(0, len(texts), BATCH):
        encoded = tokenizer.encode_batch(texts[start : start + BATCH])
        for item in [[done] for done in encoded] if by_document else [encoded]:
            rows = [row for done in item for row in (np.from_dlpack(done.ids_dlpack), eos)]
            yield torch.from_numpy(np.concatenate(rows, dtype=dtype, casting="unsafe"))


if __name__ == "__main__":
    by_document = sys.argv[1] == "--by-document"
    tokenizer_json, workers, out, *files = sys.argv[1 + by_document :]
    litdata.optimize(
        partial(tokenize, tokenizer_json=tokenizer_json, by_document=by_document),
        files,
        output_dir=out,
        chunk_bytes="64MB",
        item_loader=litdata.TokensLoader(),
        num_workers=int(workers),
        start_method="fork",
        verbose=False,
    )
