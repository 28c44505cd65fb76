"""datatrove_crawl.py TOKENIZER WORKERS OUT FILE...: FineWeb's steps in datatrove, from WARC to JSON Lines.

It does less than a build: no near-dedup and no tokenizing. Its filters of URLs and languages need downloads, so the
first is left out, and the faster pycld2 stands in for the second.
"""

import os
import sys
import tempfile

import pycld2
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import JsonlWriter


def is_english(document):
    try:
        return pycld2.detect(document.text)[2][0][1] == "en"
    except pycld2.error:
        return False


if __name__ == "__main__":
    _, workers, out, *files = sys.argv[1:]
    steps = [
        WarcReader(os.path.dirname(files[0]), glob_pattern="*.warc.gz"),
        Trafilatura(favour_precision=True),
        filters.LambdaFilter(is_english),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
        PIIFormatter(),
        JsonlWriter(out),
    ]
    with tempfile.TemporaryDirectory() as logs:
        LocalPipelineExecutor(steps, tasks=int(workers), logging_dir=logs, start_method="fork").run()
