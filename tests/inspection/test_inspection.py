import json
import random
from html.parser import HTMLParser

import pytest

import wdsbuild
from tests.corpora import build, manifest_of, save, texts
from wdsbuild.cli import main

HOSTILE = '</pre><script>alert(1)</script><img src=x onerror="a">\x1b[2J\x07\u202e\n--- document 9, 1 tokens ---'


@pytest.fixture
def dataset(tmp_path):
    build(save(tmp_path / "in.jsonl", texts(200)), tmp_path / "out", shards=6, boundaries=True)
    return tmp_path / "out"


def problems(dataset, capsys):
    assert main(["verify", str(dataset), "--json"]) == 1
    return {problem["file"]: problem["problem"] for problem in json.loads(capsys.readouterr().out)["problems"]}


def test_verify_names_each_bad_file(dataset, capsys):
    assert main(["verify", str(dataset)]) == 0 and "is whole" in capsys.readouterr().out
    shards = sorted(dataset.glob("train-*"))
    shards[0].unlink()
    shards[1].write_bytes(shards[1].read_bytes()[:-1])
    shards[2].write_bytes(shards[2].read_bytes() + b"x")
    shards[3].write_bytes(shards[5].read_bytes())
    (dataset / "blocks/train-000004.idx").write_bytes(b"")
    (dataset / "train-000099.tar.gz").write_bytes(b"")
    found = problems(dataset, capsys)
    assert found.keys() == {*(shard.name for shard in shards[:5]), "train-000099.tar.gz"}
    assert found[shards[0].name] == "it is missing" and "ends before" in found[shards[1].name]
    with pytest.raises(wdsbuild.Error, match=r"(?s)train-000000.*train-000004"):
        wdsbuild.verify(dataset)


def test_verify_finds_any_flipped_bit(dataset, capsys):
    shard, rng = dataset / "train-000001.tar.gz", random.Random(0)
    whole = shard.read_bytes()
    for place in [4, 9, len(whole) - 1, *rng.sample(range(len(whole)), 12)]:
        shard.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
        assert problems(dataset, capsys).keys() == {shard.name}


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("tokenizer", "vocab_size"), 200, "highest is 199"),
        (("splits", "train", "layout", "length"), 63, "length=63"),
        (("splits", "train", "layout", "dtype"), "uint32", "uint32"),
        (("splits", "train", "layout", "masks"), False, "masks=False"),
        (("splits", "train", "tokens", "trained"), 1, "trained"),
        (("splits", "train", "shards", 0, "sha256"), "0", "checksum"),
        (("ledger", "documents", "read"), 1, "does not balance"),
    ],
)
def test_verify_checks_the_samples_against_the_manifest(dataset, capsys, path, value, words):
    manifest = place = manifest_of(dataset)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    (dataset / "manifest.json").write_text(json.dumps(manifest))
    assert any(words in problem for problem in problems(dataset, capsys).values())


@pytest.mark.parametrize(
    ("content", "message"), [(None, "is unfinished"), ("{", "is damaged"), ('{"format_version": 99}', "Upgrade it")]
)
@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_a_manifest_that_cannot_be_used(dataset, capsys, command, content, message):
    manifest = dataset / "manifest.json"
    manifest.unlink() if content is None else manifest.write_text(content)
    assert main([command, str(dataset)]) == 1 and message in capsys.readouterr().err


def test_inspect_marks_documents_masks_and_padding(tmp_path, capsys):
    corpus = save(tmp_path / "in.jsonl", [{"q": "1+1", "a": "2"}, {"q": "2+2", "a": "4"}])
    build(corpus, tmp_path / "out", template="{q}=", completion="{a}", seq_len=16, pack="best-fit", validation_frac=0)
    eos = wdsbuild.Tokenizer("bytes").decode([256])
    assert main(["inspect", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.splitlines()[-7:] == [
        *(f"--- document 1, 6 tokens: {corpus}, record 0 ---", " masked | 1+1=", f"trained | 2{eos}"),
        *(f"--- document 2, 6 tokens: {corpus}, record 1 ---", " masked | 2+2=", f"trained | 4{eos}"),
        "--- padding, 4 tokens ---",
    ]
    assert main(["inspect", str(tmp_path / "out"), "--json"]) == 0
    (sample,) = json.loads(capsys.readouterr().out)["samples"]
    assert [stretch["role"] for stretch in sample["stretches"]] == ["masked", "trained"] * 2 + ["padding"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("options", [{"seq_len": 256}, {"tokenizer": "none"}])
def test_markup_and_control_codes_stay_text(tmp_path, capsys, options):
    corpus, out = save(tmp_path / "<img>\x1b.jsonl", [HOSTILE] * 9 + [{"text": 5}]), tmp_path / "<b>out"
    sources = {"inputs": corpus} if "tokenizer" in options else {"inputs": None, "mix": {corpus: 1}}
    build(out=out, validation_frac=0, on_error="skip", **sources, **options)
    assert main(["inspect", str(out)]) == main(["report", str(out), "--out", str(tmp_path / "r.html")]) == 0
    shown, page = capsys.readouterr(), Page((tmp_path / "r.html").read_text())
    for text in (shown.out, page.text):
        assert '<script>alert(1)</script><img src=x onerror="a">\\x1b[2J\\x07\\u202e' in text
        assert not set(text + shown.err) & set("\x1b\x07\u202e")
    assert "\n--- document 9" not in shown.out
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href", "onerror"}


def test_the_report_has_the_ledger_even_without_timings(dataset, tmp_path):
    (dataset / "run.json").unlink()
    assert main(["report", str(dataset), "--out", str(tmp_path / "r.html")]) == 0
    text, tokens = Page((tmp_path / "r.html").read_text()).text, manifest_of(dataset)["ledger"]["tokens"]
    assert "Where the 200 documents went" in text and f"{tokens['written']:,}" in text and "dropped: remainder" in text


@pytest.mark.parametrize(
    ("old", "new"), [("uint16", "uint17"), ('"pack"', '"pacj"'), ('"length": 64', '"length": -64')]
)
def test_a_changed_manifest_is_called_damaged(dataset, capsys, old, new):
    manifest = dataset / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    assert main(["inspect", str(dataset)]) == 1 and "is damaged" in capsys.readouterr().err
