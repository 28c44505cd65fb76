"""with_datatrove.py TOKENIZER_JSON WORKERS OUT FILE...: datatrove's JsonlReader and DocumentTokenizer, unshuffled."""

import os
import sys
import tempfile

import tokenizers
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer


class FastDocumentTokenizer(DocumentTokenizer):
    """datatrove calls the API of tokenizers 0.2x, which is forty times slower. This hands it 1.x."""

    compiled = None

    @property  # Not a cached_property: its lock would be pickled for the workers, and arrive locked.
    def tokenizer(self):
        if self.compiled is None:
            tokenizers.set_max_threads(1)
            self.compiled = tokenizers.Tokenizer.from_file(self.tokenizer_name_or_path).compile()
        return self.compiled


if __name__ == "__main__":
    tokenizer_json, workers, out, *files = sys.argv[1:]
    steps = [
        JsonlReader(os.path.dirname(files[0]), glob_pattern="*.jsonl.zst", compression="zstd"),
        FastDocumentTokenizer(out, tokenizer_json, shuffle_documents=False, batch_size=1024),
    ]
    with tempfile.TemporaryDirectory() as logs:
        LocalPipelineExecutor(steps, tasks=int(workers), logging_dir=logs, start_method="fork").run()
