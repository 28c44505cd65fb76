"""The inputs of the benchmark's contenders. Each is made of the corpus's files, in a scratch folder."""

import io
import json
import random
import re
import shutil
import subprocess
import sys
import tarfile
from itertools import cycle, islice, product

import zstandard

SHORT_CHARACTERS = 120
CONVERSATIONS = 40_000
ATTRIBUTES = "score,lang,host"


def as_one_archive(files, scratch):
    """The same documents as one zstd stream in a tar, which only one process can read."""
    stream, archive = scratch / "corpus.jsonl.zst", scratch / "corpus.jsonl.zst.tar"
    if not archive.exists():
        with zstandard.open(stream, "wb") as joined:
            for file in files:
                with zstandard.open(file) as part:
                    shutil.copyfileobj(part, joined)
        with tarfile.open(archive, "w") as tar:
            tar.add(stream, stream.name)
        stream.unlink()
    return [archive]


def as_parquet(files, scratch):
    # In a child, since the contenders would inherit this process's peak memory.
    convert = (
        "import sys, pyarrow, pyarrow.parquet, wdsbuild\n"
        "table = pyarrow.table({'text': list(wdsbuild.Reader(sys.argv[1]))})\n"
        "pyarrow.parquet.write_table(table, sys.argv[2], row_group_size=1000)"
    )
    tables = [scratch / f"{number}.parquet" for number in range(len(files))]
    for file, table in zip(files, tables):
        subprocess.run([sys.executable, "-c", convert, file, table], check=True)
    return tables


def as_store(files, tokenizer, store, *flags):
    options = ["--out", store, "--tokenizer", tokenizer, "--quiet", *flags]
    if not store.exists():
        subprocess.run([sys.executable, "-m", "wdsbuild", "tokenize", *files, *options], check=True)
    return [store]


def attributes(rng):
    """A float, a text of few values and one of many, as members of a JSON object."""
    values = (rng.random(), rng.choice([b"en", b"en", b"en", b"de", b"fr"]), rng.randrange(100_000))
    return b'"score": %.6f, "lang": "%s", "host": "site-%d.example"' % values


def with_attributes(files, scratch):
    """The same texts, each with the fields that ATTRIBUTES names."""
    copies = [scratch / f"scored-{number}.jsonl.zst" for number in range(len(files))]
    for number, (file, copy) in enumerate(zip(files, copies)):
        if not copy.exists():
            rng = random.Random(number)
            with zstandard.open(copy, "wb") as new:
                for text in texts_in(file):
                    new.write(b'{"text": %s, %s}\n' % (json.dumps(text, ensure_ascii=False).encode(), attributes(rng)))
    return copies


def tiny_documents(count, scratch):
    """Documents of a few words, with the fields that ATTRIBUTES names."""
    parts = [scratch / f"tiny-{count}-{part}.jsonl.zst" for part in range(16)]
    for part, path in enumerate(parts):
        if not path.exists():
            rng = random.Random(part)
            with io.BufferedWriter(zstandard.open(path, "wb")) as file:
                for number in range(part, count, len(parts)):
                    file.write(b'{"text": "This is note %d.", %s}\n' % (number, attributes(rng)))
    return parts


def tenfold(files, scratch):
    """Ten copies, each with its number before every text, so that --dedup keeps them all."""
    copies = []
    for copy, file in product(range(10), files):
        copies.append(scratch / f"copy-{len(copies)}-of-{file.name}")
        if copies[-1].exists():
            continue
        with zstandard.open(file) as old, zstandard.open(copies[-1], "wb") as new:
            for line in io.BufferedReader(old):
                new.write(re.sub(rb'"text": ?"', b'"text": "%d ' % copy, line, count=1))
    return copies


def benchmark_of(files, scratch):
    """A million words in 20,000 items. One in a hundred quotes the corpus, and the rest draw on its words."""
    with zstandard.open(files[0]) as part:
        words = " ".join(json.loads(line)["text"] for line in islice(io.BufferedReader(part), 500))
    words, rng = re.findall("[A-Za-z]+", words), random.Random(0)
    with open(scratch / "questions.jsonl", "w") as file:
        for item in range(20_000):
            start = rng.randrange(len(words))
            question = rng.choices(words, k=40) if item % 100 else words[start : start + 40]
            print(json.dumps({"question": " ".join(question), "answer": " ".join(rng.choices(words, k=10))}), file=file)
    return scratch / "questions.jsonl"


def near_copies(files, scratch):
    """A million copies of one page of 100 words, each with its own number."""
    page = " ".join(f"w{word}" for word in range(100))
    copies = [scratch / f"near-{part}.jsonl.zst" for part in range(16)]
    for part, path in enumerate(copies):
        with zstandard.open(path, "w") as file:
            file.writelines(f'{{"text": "{page} {number}"}}\n' for number in range(part, 1_000_000, 16))
    return copies


def texts_in(file):
    with zstandard.open(file) as stream:
        yield from (json.loads(line)["text"] for line in io.BufferedReader(stream))


def as_one_plain_file(files, scratch):
    with open(scratch / "corpus.jsonl", "wb") as joined:
        for file in files:
            with zstandard.open(file) as part:
                shutil.copyfileobj(part, joined)
    return [scratch / "corpus.jsonl"]


def as_short_documents(files, scratch):
    """Every other document of each file, cut into documents of 120 characters."""
    copies = [scratch / f"short-{number}.jsonl.zst" for number in range(len(files))]
    for file, copy in zip(files, copies):
        if not copy.exists():
            with zstandard.open(copy, "w", encoding="utf-8") as short:
                for text in islice(texts_in(file), 0, None, 2):
                    pieces = (text[at : at + SHORT_CHARACTERS] for at in range(0, len(text), SHORT_CHARACTERS))
                    short.writelines(json.dumps({"text": piece}, ensure_ascii=False) + "\n" for piece in pieces)
    return copies


def as_conversations(files, scratch):
    """Conversations of one to three exchanges. A question has up to 200 characters, and an answer up to 600."""
    texts = cycle(text for text in texts_in(files[0]) if len(text) > 1000)
    with open(scratch / "chats.jsonl", "w") as file:
        for number in range(CONVERSATIONS):
            messages = []
            for text in islice(texts, 1 + number % 3):
                messages.append({"role": "user", "content": f"{number}. {text[:200]}"})
                messages.append({"role": "assistant", "content": text[200:800]})
            print(json.dumps({"messages": messages}), file=file)
    return [scratch / "chats.jsonl"]
