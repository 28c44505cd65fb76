"""The lines that a build prints, and those in its card, run as they are."""

import re
import textwrap
from pathlib import Path

import pytest

import wdsbuild
from tests.corpora import build, manifest_of, save, texts
from tests.hub import Repository, as_the_hub
from tests.servers import http_server
from wdsbuild import storage
from wdsbuild.cli import main

CHAT = ["--tokenizer", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TOKENS = ["--tokenizer", "bytes", "--seq-len", "8"]


@pytest.fixture(autouse=True)
def own_folder_and_handlers(tmp_path, monkeypatch):
    import webdataset as wds

    monkeypatch.chdir(tmp_path)
    handlers = dict(wds.gopen_schemes)
    yield
    wds.gopen_schemes.clear()
    wds.gopen_schemes.update(handlers)


@pytest.fixture
def printed(capsys):
    def lines_of_a_build(out, *flags, count=40, inputs=("in.jsonl",)):
        records = []
        for number in range(count):
            text = f"{number:07d}"
            records.append({"text": text, "prompt": text, "chosen": "Yes.", "rejected": "No."})
        save(Path("in.jsonl"), records)
        routing = ["--validation-frac", "0"] if inputs else []
        assert main(["build", *inputs, f"--out={out}", "--workers", "1", *routing, *flags]) == 0
        return textwrap.dedent(capsys.readouterr().out.partition("Load it with:\n")[2])

    return lines_of_a_build


def in_card(out):
    return re.search(r"```python\n(.*)```", storage.read(f"{out}/README.md").decode(), re.DOTALL)[1]


def assert_loads(lines, count=40):
    names = {}
    exec(lines, names)
    assert lines.index("wds.WebDataset(") < lines.index("import wdsbuild")
    assert [sample["__key__"] for sample in names["samples"]] == [f"sample_{number:012d}" for number in range(count)]
    assert len(list(names["batches"])) == max(count // 8, 1)


KINDS = {
    "npy": TOKENS,
    "one shard": [*TOKENS, "--shards", "1"],
    "prefix": [*TOKENS, "--prefix", "v000000"],
    "pth": [*TOKENS, "--format", "pth"],
    "open-lm": ["--tokenizer", "bytes", "--seq-len", "9", "--bos", "<|endoftext|>", "--format", "open-lm"],
    "plain tar": [*TOKENS, "--compression", "none"],
    "text": ["--tokenizer", "none"],
    "masks": [*TOKENS, "--pack", "best-fit"],
    "examples": ["--tokenizer", "bytes", "--template", "{prompt}", "--completion", "{chosen}"],
    "pairs": [*CHAT, "--chat", "--preference"],
}


@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_tar(printed, kind, count, monkeypatch):
    if kind == "pth":
        pytest.importorskip("torch")
    assert_loads(printed("out", *KINDS[kind], count=count), count)
    monkeypatch.chdir("out")
    assert_loads(in_card("."), count)


def test_a_split_of_another_name(printed):
    assert_loads(printed("out", *TOKENS, "--split", "dev=in.jsonl", inputs=()))


PATHS = ["a b", "a{1,2}", "a{", "a#b", "a/#b", "a/?b", "a;b", "a::b", "c:d", " a", "a\\b", "a\nb", "${HOME}", "-a#"]


@pytest.mark.parametrize("out", [*PATHS, "~/a", "it's #$(touch ran) `touch ran` {a,b} \\ *"])
def test_a_path_stays_text(printed, out, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert_loads(printed(out, *TOKENS))
    assert not Path("ran").exists()


def test_a_served_dataset_is_named_without_credentials(printed, tmp_path):
    with http_server(tmp_path) as server:
        prefix = server.url.replace("://", "://me:hunter2@") + "/a b[1]{2}?key=hunter2"
        for lines in (printed("a b[1]{2}", *TOKENS, "--url-prefix", prefix), in_card("a b[1]{2}")):
            assert server.url in lines and "hunter2" not in lines
            assert_loads(lines)
    assert main(["index", "a b[1]{2}"]) == 0
    assert "'./train-{000000..000007}.tar.gz'" in in_card("a b[1]{2}")


@pytest.mark.parametrize("name", ["data", "a b/#{1,2}"])
def test_s3(printed, bucket, name):
    assert_loads(printed(f"{bucket}/{name}", *TOKENS))
    assert_loads(in_card(f"{bucket}/{name}"))


def test_the_hub(printed, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with as_the_hub(Repository, monkeypatch) as server:
        server.commits, server.ignored, server.commit_status = [{}], set(), 200
        assert_loads(printed("hf://datasets/owner/name", *TOKENS))
        assert_loads(in_card("hf://datasets/owner/name"))


DEFAULT_SHARDS = [(7, 1), (8, 2), (31, 4), (32, 8), (1945, 8)]


@pytest.mark.parametrize(("samples", "shards"), DEFAULT_SHARDS)
def test_a_small_tar_split_has_shards_to_share_out(samples, shards):
    path = save(Path("in.jsonl"), [f"{number:07d}" for number in range(samples)])
    options = {"seq_len": 8, "validation_frac": 0, "subset": "few=train:7"}
    assert build(path, "out", dry_run=True, **options)["splits"]["train"]["shards"] == shards
    assert [len(split["shards"]) for split in build(path, "out", **options)["splits"].values()] == [shards, 1]


@pytest.mark.parametrize(
    ("options", "shards"),
    [({}, [8, 8]), ({"shards": 1}, [1, 8]), ({"max_count": 10**6}, [1, 1]), ({"max_size": "1GB"}, [1, 1])],
)
def test_validation_is_cut_too_and_options_win(options, shards):
    build(iter(texts(200)), "out", validation_frac=0.3, **options)
    assert [len(split["shards"]) for split in manifest_of("out")["splits"].values()] == shards
    assert wdsbuild.verify("out")["ok"]
