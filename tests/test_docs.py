"""Runs the python, sh and toml blocks of each page, in order, follows its links, and checks the generated pages."""

import ast
import os
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import build, manifest_of, rows, save, texts
from tests.crawls import page as page_of
from tests.crawls import warc
from tests.encoders.test_fim import PREFIX, save_tokenizer

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def used_records(dataset, *splits):
    records = pyarrow.parquet.read_table(dataset / "documents").to_pylist()
    return {(record["file"], record["record"]) for record in records if record["used"] and record["split"] in splits}


def article(seed):
    """English prose that passes the rules for web text."""
    rng = random.Random(seed)
    people = ["farmer", "teacher", "baker", "pilot", "nurse", "painter", "sailor", "judge", "driver", "singer"]
    verbs = ["found", "carried", "mended", "painted", "sold", "borrowed", "cleaned", "lost", "measured", "opened"]
    things = ["basket", "ladder", "window", "bicycle", "letter", "garden", "kettle", "bridge", "carpet", "lantern"]
    links = ["and then", "because", "although", "while", "before", "so that"]

    def clause():
        return "{} {} {} the {}".format(*map(rng.choice, (["the", "a", "our", "that"], people, verbs, things)))

    return "\n\n".join(f"{clause().capitalize()} {rng.choice(links)} {clause()}." for _ in range(12))


def save_crawl_and_code(folder):
    (folder / "crawl").mkdir()
    (folder / "crawl/0.warc.gz").write_bytes(
        warc([page_of(article(seed)[: 900 if seed % 9 else 90]) for seed in range(90)])
    )
    for number in range(120):
        path = folder / f"repos/project-{number % 30}/module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"def f{line}(x):\n    return x * {number}\n" for line in range(12)))
    save_tokenizer(folder / "my-tokenizer")


# tests/loading/test_guide.py runs webdataset.md, whose scripts need ranks and servers.
WITH_EXAMPLES = [page for page in PAGES if blocks(page, "python|sh|toml") and page.name != "webdataset.md"]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    corpus = save(tmp_path / "corpus.jsonl.zst", texts(1000))
    subprocess.run(["tar", "-cf", "corpus.jsonl.zst.tar", corpus.name], cwd=tmp_path, check=True)
    for seed, name in enumerate(("train", "validation", "test")):
        save(tmp_path / f"{name}.jsonl", [{"question": text, "response": "Yes."} for text in texts(120, seed, words=8)])
    turns = [[{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}] for text in texts(50)]
    save(tmp_path / "chats.jsonl", [{"messages": messages} for messages in turns])
    pairs = [{"prompt": [one], "chosen": [answer], "rejected": [answer | {"content": "No."}]} for one, answer in turns]
    save(tmp_path / "pairs.jsonl", pairs)
    pages = [f"The rain fell on the town all through the night, and {text}" for text in texts(300, 7)]
    save(tmp_path / "web.jsonl", [{"text": text, "lang": "en", "meta": {"score": len(text) % 2}} for text in pages])
    for seed, name in enumerate(("corpus", "web", "code", "crawl-2")):
        own = enumerate(texts(900, seed, words=200 if page.name in ("mixing.md", "README.md") else 30))
        records = [
            {"text": text, "score": number % 100 / 100, "host": f"{number % 70}.example"} for number, text in own
        ]
        save(tmp_path / name / "part-0.jsonl.zst", records)
    save_crawl_and_code(tmp_path)
    if "--out shards" not in "".join(code for _, code in blocks(page, "sh")):
        build(corpus, tmp_path / "shards")

    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    commands = [["bash", "-ec", code] for _, code in blocks(page, "sh")]
    for number, (_, code) in enumerate(blocks(page, "toml")):
        (tmp_path / f"{number}.toml").write_text(code)
        commands.append(["wdsbuild", "build", "--config", f"{number}.toml"])
    commands.append([sys.executable, "-c", "\n".join(code for _, code in blocks(page, "python"))])
    for command in commands:
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{command[-1]}\n{result.stderr}"

    if page.name == "fine-tuning.md":
        segments = rows(tmp_path / "qa-shards", "validation", "segment_ids.npy")
        assert len(segments) == len(rows(tmp_path / "qa-shards", "test", "json")) == 100
        assert {(len(row), row[-1]) for row in segments} == {(512, 1)} and segments[0][0] == 0
    if page.name == "crawls.md":
        shares = [source["share"] for source in manifest_of(tmp_path / "main")["sources"]]
        assert shares == pytest.approx([0.7, 0.3], abs=0.01)
        assert any(PREFIX in row for row in rows(tmp_path / "main"))
    if page.name == "pretraining.md":
        for name, column, least in (("ablation-0.7", "score", 0.7), ("long-context", "tokens", 100)):
            table = pyarrow.parquet.read_table(tmp_path / name / "documents").to_pylist()
            assert min(record[column] for record in table if record["used"]) > least
        assert not used_records(tmp_path / "long-context", "train") & used_records(tmp_path / "main", "validation")
    if page.name == "mixing.md":
        annealed = used_records(tmp_path / "anneal", "train")
        assert annealed and not annealed & used_records(tmp_path / "main", "train", "validation")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8"))) == {page.name for page in PAGES[1:]}


def test_the_generated_pages_are_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools/make_reference.py"))
    for page, text in tool["pages"]().items():
        assert page.read_text("utf-8") == text, f"{page.name} is out of date. Run tools/make_reference.py."
    described = {name for names in tool["API"].values() for name in names}
    assert described == {*wdsbuild.__all__, "torch.loader", "jax.loader"} - {"__version__"}


@pytest.mark.parametrize("package", sorted(ROOT.glob("wdsbuild/*/**/__init__.py")), ids=lambda path: path.parent.name)
def test_a_package_lists_its_files(package):
    named = set(re.findall(r"(?<![\w/])\w+\.py\b", ast.get_docstring(ast.parse(package.read_text("utf-8")))))
    assert named == {path.name for path in package.parent.glob("*.py")} - {"__init__.py"}
