"""The benchmark's contenders: each one's command and inputs, and the rows that compare them."""

import compileall
import io
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import benchmark_inputs as inputs
import benchmark_web as web

TOOLS = Path(__file__).resolve().parent
FIRST_RELEASE = "e4ff31b"
CHAT_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY_DOCUMENTS = 2_000_000
PAGES = 3200
OTHER_FORMATS = ("megatron", "mds", "mds-bytes", "arrow", "parquet")

INSTALLS = {
    "datatrove": [
        ["datatrove", "orjson", "zstandard", "tokenizers>=1", "regex", "spacy", "xxhash<4"],
        ["warcio", "faust-cchardet", "python-magic", "trafilatura", "pycld2"],
    ],
    # Without its dependency torchvision, which it does not use here and which would bring gigabytes of CUDA.
    "litdata": [
        ["torch==2.13.0", "tokenizers>=1", "msgspec", "zstandard", "numpy", "boto3", "lightning-utilities", "requests"],
        ["obstore", "tifffile", "tqdm"],
        ["--no-deps", "litdata"],
    ],
}


@dataclass(frozen=True)
class Run:
    """What all contenders are given."""

    files: list[Path]
    tokenizer: str
    workers: int
    scratch: Path

    @property
    def out(self):
        return self.scratch / "out"


def python_for(name):
    if name is None:
        return sys.executable
    home = TOOLS.parent / ".bench" / name
    if not (home / "ready").exists():
        print(f"Installing {name} in {home}", file=sys.stderr)
        if name == "megatron":
            subprocess.run([TOOLS / "make_readers_env.sh", home], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            for packages in INSTALLS[name]:
                subprocess.run([home / "bin/pip", "install", "--quiet", *packages], check=True)
        (home / "ready").touch()
    return home / "bin/python"


def first_release(scratch):
    """A script that runs the first release's command line."""
    home = scratch / "release"
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "wdsbuild"], cwd=TOOLS.parent)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(home, filter="data")
    compileall.compile_dir(home, quiet=1)
    (home / "run.py").write_text("import runpy\nrunpy.run_module('wdsbuild', run_name='__main__')\n")
    return home / "run.py"


def tokenizer_json(name):
    if os.path.isdir(name):
        return Path(name, "tokenizer.json")
    from huggingface_hub import hf_hub_download

    return hf_hub_download(name, "tokenizer.json")


def the_corpus(files, scratch):
    return files


@dataclass(frozen=True)
class Script:
    """One of tools/contenders."""

    file: str
    make_inputs: Callable = the_corpus
    flags: tuple[str, ...] = ()
    environment: str | None = None
    asks_the_hub: bool = False
    """Whether it is given the tokenizer's name, as a build is, and not its file."""

    def command(self, run):
        by_name = self.asks_the_hub and not os.path.isdir(run.tokenizer)
        start = [python_for(self.environment), TOOLS / "contenders" / self.file, *self.flags]
        tokenizer = run.tokenizer if by_name else tokenizer_json(run.tokenizer)
        return [*start, tokenizer, str(run.workers), run.out, *self.make_inputs(run.files, run.scratch)]


@dataclass(frozen=True)
class Build:
    """A command of wdsbuild."""

    flags: tuple[str, ...]
    make_inputs: Callable = the_corpus
    verb: str = "build"
    store_flags: tuple[str, ...] | None = None
    """If set, it reads a store that `tokenize` made of the inputs with these."""
    tokenizer: str | None = None
    is_first_release: bool = False
    decontaminates: bool = False

    def plus(self, *flags, **changes):
        return replace(self, flags=(*self.flags, *flags), **changes)

    def of(self, make_inputs):
        return replace(self, make_inputs=make_inputs)

    def command(self, run):
        files = self.make_inputs(run.files, run.scratch)
        tokenizer = self.tokenizer or run.tokenizer
        if self.store_flags is not None:
            store = run.scratch / f"store-of-{files[0].name.partition('.')[0]}"
            files = inputs.as_store(files, tokenizer, store, *self.store_flags)
        options = ["--out", run.out, "--tokenizer", tokenizer, f"--workers={run.workers}"] * (self.verb != "stats")
        if self.decontaminates:
            options += ["--decontaminate", inputs.benchmark_of(run.files, run.scratch)]
        program = [first_release(run.scratch)] if self.is_first_release else ["-m", "wdsbuild"]
        return [sys.executable, *program, self.verb, *files, *options, *self.flags]


@dataclass(frozen=True)
class Verify:
    """`wdsbuild verify` on what a build wrote."""

    build: Build

    def command(self, run):
        subprocess.run(self.build.command(run), check=True, capture_output=True)
        moved = run.scratch / f"built{''.join(self.build.flags)}"
        shutil.rmtree(moved, ignore_errors=True)
        run.out.rename(moved)
        subprocess.run([sys.executable, "-m", "wdsbuild", "index", moved], check=True, capture_output=True)
        return [sys.executable, "-m", "wdsbuild", "verify", moved]


def tiny(times):
    return lambda files, scratch: inputs.tiny_documents(TINY_DOCUMENTS * times, scratch)


def scored_tenfold(files, scratch):
    return inputs.tenfold(inputs.with_attributes(files, scratch), scratch)


FLOOR = Script("floor.py", asks_the_hub=True)
FAST = Build(("--engine=gigatoken",))
STOCK = Build(("--engine=tokenizers",))
CURATED = FAST.plus("--near-dedup", decontaminates=True)
CHAT = Build(("--chat",), inputs.as_conversations, tokenizer=CHAT_TOKENIZER)

KEEP = f"--keep={inputs.ATTRIBUTES}"
WHERE = '--where=score > 0.3 and lang != "fr"'
SCORED = FAST.of(inputs.with_attributes)
QUERY = Build((WHERE, "--repeat=3 if score > 0.9 else 1.5"), inputs.with_attributes, store_flags=(KEEP,))
"""It keeps 56% of the documents and uses them 1.7 times, so it writes about as much as a plain build."""
STATS = Build(("--by=score", WHERE), inputs.with_attributes, "stats", (KEEP,))

PAGES_OF = partial(web.as_crawl, pages=PAGES)
CRAWL = Build(("--clean=web", "--near-dedup"), PAGES_OF)

CONTENDERS = {
    "floor": FLOOR,
    "floor-from-file": Script("floor.py"),
    "floor-fastest": Script("floor_fastest.py"),
    "plain-loop": Script("plain_loop.py"),
    "litdata": Script("with_litdata.py", environment="litdata"),
    "litdata-by-document": Script("with_litdata.py", flags=("--by-document",), environment="litdata"),
    "datatrove": Script("with_datatrove.py", environment="datatrove"),
    "datatrove-minhash": Script("datatrove_minhash.py", environment="datatrove"),
    "megatron-loop": Script("megatron_loop.py", environment="megatron"),
    "fast": FAST,
    "stock": STOCK,
    "first-release": FAST.plus(is_first_release=True),
    "floor-web": replace(FLOOR, make_inputs=web.as_web_text),
    "fast-web": FAST.of(web.as_web_text),
    "stock-web": STOCK.of(web.as_web_text),
    "floor-tenfold": replace(FLOOR, make_inputs=inputs.tenfold),
    "fast-tenfold": FAST.of(inputs.tenfold),
    "floor-short": replace(FLOOR, make_inputs=inputs.as_short_documents),
    "fast-short": FAST.of(inputs.as_short_documents),
    "stock-short": STOCK.of(inputs.as_short_documents),
    "fast-one-archive": FAST.of(inputs.as_one_archive),
    "fast-one-file": FAST.of(inputs.as_one_plain_file),
    "fast-parquet": FAST.of(inputs.as_parquet),
    "fast-one-worker": FAST.plus("--workers=1"),
    "fast-seq-64": FAST.plus("--seq-len=64"),
    "fast-best-fit": FAST.plus("--pack=best-fit"),
    "fast-shuffle-dedup": FAST.plus("--shuffle", "--dedup"),
    "fast-shuffle-dedup-tenfold": FAST.plus("--shuffle", "--dedup").of(inputs.tenfold),
    **{f"to-{name}": FAST.plus(f"--format={name}") for name in OTHER_FORMATS},
    "curated": CURATED,
    "curated-tenfold": CURATED.of(inputs.tenfold),
    "near-copies": FAST.plus("--near-dedup", "--validation-frac=0", "--seq-len=64").of(inputs.near_copies),
    "chat": CHAT,
    "verify": Verify(FAST),
    "verify-seq-64": Verify(FAST.plus("--seq-len=64")),
    "from-store": Build((), store_flags=()),
    "scored-build": SCORED,
    "scored-tokenize": SCORED.plus(verb="tokenize"),
    "scored-tokenize-keep": SCORED.plus(KEEP, verb="tokenize"),
    "query-from-text": SCORED.plus(*QUERY.flags),
    "query": QUERY,
    "query-tenfold": QUERY.of(scored_tenfold),
    "query-tiny": QUERY.of(tiny(1)),
    "query-tiny-tenfold": QUERY.of(tiny(10)),
    "stats": STATS,
    "stats-tiny": STATS.of(tiny(1)),
    "stats-tiny-tenfold": STATS.of(tiny(10)),
    "floor-crawl": Script("floor_crawl.py", PAGES_OF),
    "crawl": CRAWL,
    "crawl-one-file": CRAWL.of(partial(web.as_crawl, pages=PAGES, parts=1)),
    "crawl-tenfold": CRAWL.of(lambda files, scratch: web.tenfold(PAGES_OF(files, scratch))),
    "crawl-trafilatura": CRAWL.plus("--extract=trafilatura"),
    "datatrove-crawl": Script("datatrove_crawl.py", PAGES_OF, environment="datatrove"),
}

GROUPS = {
    # A row, a contender, its figure, the contender whose same figure that is divided by, and the target.
    "main": [
        ("fast engine, against the stock floor", "fast", "wall", "floor", "at most 1.1"),
        ("stock engine, against the stock floor", "stock", "wall", "floor", "at most 1.3"),
        ("fast engine, against the fastest floor", "fast", "wall", "floor-fastest", ""),
        ("fast engine, against the first release", "fast", "wall", "first-release", "at most 1.0"),
        ("web text: fast engine, against its stock floor", "fast-web", "wall", "floor-web", "at most 1.1"),
        ("web text: stock engine, against its stock floor", "stock-web", "wall", "floor-web", "at most 1.3"),
        ("litdata, against the stock floor", "litdata", "wall", "floor", ""),
        ("datatrove, against the stock floor", "datatrove", "wall", "floor", ""),
    ],
    "other": [
        ("one archive, against many files", "fast-one-archive", "wall", "fast", "at most 1.1"),
        ("documents of 120 characters, against their stock floor", "fast-short", "wall", "floor-short", "at most 1.1"),
        ("`verify`, against a build", "verify", "wall", "fast", "at most 0.3"),
        ("a build from a store, against one from text", "from-store", "wall", "fast", "at most 0.45"),
    ],
    "options": [
        ("from one uncompressed file", "fast-one-file", "wall", "fast", ""),
        ("from Parquet", "fast-parquet", "wall", "fast", ""),
        ("`--pack best-fit`", "fast-best-fit", "wall", "fast", ""),
        ("`--shuffle --dedup`", "fast-shuffle-dedup", "wall", "fast", ""),
        ("`--near-dedup`, and `--decontaminate` with a million words", "curated", "wall", "fast", ""),
        *((f"`--format {name}`", f"to-{name}", "wall", "fast", "") for name in OTHER_FORMATS),
        ("`--chat`, on 40,000 conversations", "chat", "wall", "fast", ""),
    ],
    "querying": [
        ("`--where` and `--repeat` from a store, against text", "query", "wall", "query-from-text", "at most 0.45"),
        ("`stats`, against a build from text", "stats", "wall", "scored-build", "at most 0.1"),
        ("`tokenize` with three attributes", "scored-tokenize-keep", "wall", "scored-tokenize", "at most 1.1"),
    ],
    "crawling": [
        ("a crawl, against its floor", "crawl", "wall", "floor-crawl", "at most 1.7"),
        ("one WARC, against many", "crawl-one-file", "wall", "crawl", ""),
        ("datatrove, against that build", "datatrove-crawl", "wall", "crawl", "at least 12"),
        ("the same with trafilatura on both sides", "datatrove-crawl", "wall", "crawl-trafilatura", "at least 2"),
    ],
    "scale": [
        ("ten times the corpus, against its stock floor", "fast-tenfold", "wall", "floor-tenfold", "at most 1.1"),
        ("memory at ten times the corpus", "fast-tenfold", "memory", "fast", ""),
        ("the same with `--where` and `--repeat`", "query-tenfold", "memory", "query", ""),
        ("the same from 2 to 20 million tiny documents", "query-tiny-tenfold", "memory", "query-tiny", ""),
        ("the same for `stats`", "stats-tiny-tenfold", "memory", "stats-tiny", ""),
        ("time at ten times the crawl", "crawl-tenfold", "wall", "crawl", "at most 10"),
        ("memory at ten times the crawl", "crawl-tenfold", "memory", "crawl", ""),
    ],
}
