"""floor_crawl.py TOKENIZER WORKERS OUT FILE...: read WARC files and extract each page's main text. Writes nothing."""

import multiprocessing
import sys

from fastwarc.warc import ArchiveIterator, WarcRecordType
from resiliparse.extract.html2text import extract_plain_text


def count_characters(file):
    total = 0
    with open(file, "rb") as stream:
        for record in ArchiveIterator(stream, record_types=WarcRecordType.response):
            page = record.reader.read().decode(errors="replace")
            text = extract_plain_text(page, main_content=True, alt_texts=False, list_bullets=False, comments=False)
            total += len(text)
    return total


if __name__ == "__main__":
    _, workers, _, *files = sys.argv[1:]
    with multiprocessing.get_context("fork").Pool(int(workers)) as pool:
        print(sum(pool.imap_unordered(count_characters, files)))
