"""What was removed is in no output file, and the report reads its examples from the inputs."""

import json
import shutil
import tarfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import build, manifest_of, rows, run, save
from wdsbuild.errors import InputError, UsageError, without_data
from wdsbuild.inspection.report import render

DATA = Path(__file__).parent.parent / "data"
QUESTION = "secret one two three four five six seven eight"
WHERE = "url != 'ftp://ann:secretword@host/'"
RECORDS = [
    *({"text": f"Page {n} is kept.", "url": "u", "n": 1} for n in range(4)),
    {"text": "secret, and filtered", "url": "ftp://ann:secretword@host/", "n": 1},
    {"text": f"It quotes {QUESTION}", "url": "u", "n": 1},
    {"text": {"secret": 1}, "url": "u", "n": 1},
    {"text": "Page 0 is kept.", "url": "u", "n": 1},
]
CURATED = {"where": WHERE, "decontaminate": [{"question": QUESTION}], "on_error": "skip"}
"""With RECORDS, the options of tests/data/curated-1 (by release 1.0) and store-2. The dataset has DATASET too."""
DATASET = {"seq_len": 8, "validation_frac": 0, "dedup": True}


def holders(folder, word="secret"):
    """The files that have the word: as text, or as a JSON list of the byte tokenizer's ids."""

    def content(path):
        is_table = path.suffix == ".parquet"
        return repr(pyarrow.parquet.read_table(path).to_pylist()).encode() if is_table else path.read_bytes()

    spellings = [word.encode(), ",".join(map(str, word.encode())).encode()]
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return sorted(path.name for path in files if any(spelling in content(path) for spelling in spellings))


def tokenize(inputs, out, **options):
    return wdsbuild.tokenize(inputs, out, **{"tokenizer": "bytes", "workers": 1, "quiet": True} | options)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fussy(record):
    if "raise" in record["text"]:
        raise ValueError(record["text"])
    return None if "drop" in record["text"] else record


def test_no_file_holds_what_was_dropped(tmp_path):
    more = [{"text": f"secret {why}", "url": "u", "n": 1} for why in ("to raise on", "to drop here", "")]
    corpus = save(tmp_path / "a.jsonl", [*RECORDS, *more, {"text": "No number.", "url": "u", "n": "secret"}])
    corpus.write_text(corpus.read_text() + '{"text": secret}\n')
    (tmp_path / "headless.csv").write_text("secret,name\nsecret,other\n")
    options = CURATED | {"where": [WHERE, "'{:d}'.format(n) and [1][n - 1]"], "min_chars": 10}
    for name, own in (("plain", options), ("transformed", options | {"transform": fussy})):
        inputs = [corpus] if name == "transformed" else [corpus, "headless.csv"]
        tokenize(inputs, f"{name}/store", **own)
        ledger = build(inputs, f"{name}/direct", **DATASET, **own)["ledger"]
        assert build(f"{name}/store", f"{name}/built", **DATASET)["ledger"] == ledger
        assert ledger["documents"]["skipped"].keys() == {
            "filtered",
            "contaminated",
            "bad_record",
            "too_short",
            "duplicate",
        }
    assert ledger["documents"]["kept"] == 4 and not holders("plain") and not holders("transformed")
    assert f"{corpus}, line 9: --transform fussy raised ValueError." in ledger["problems"]


def test_no_file_holds_an_example_that_was_too_long_or_bad():
    records = [{"q": "short", "a": "kept"}, {"q": "secret " * 20, "a": "long"}, {"secret": "no such field"}]
    options = {"template": "{q}", "completion": "{a}", "on_error": "skip", "seq_len": 32, "validation_frac": 0}
    assert build(records, "out", **options)["ledger"]["documents"]["skipped"] == {"bad_record": 1, "too_long": 1}
    assert not holders("out")


@pytest.mark.parametrize("value", ["secret", "it's secret", b"secret", ["secret"], {"secret": 1}, 5550123, -5550123.5])
def test_a_stored_fault_ends_before_a_value(value):
    for fault in (f"a message's content must be text, not {value!r}", f"its flag is {value!r}, but should be 1"):
        stored = without_data(fault)
        assert stored.startswith(fault[:11]) and "sec" not in stored and "555" not in stored
        assert without_data(stored) == stored


def test_a_match_names_the_benchmarks_file_and_item(tmp_path):
    questions = [" ".join(f"w{item}x{n}" for n in range(8 + item)) for item in range(9)]
    save(tmp_path / "one.jsonl", ["Too short.", *questions[:4]])
    save(tmp_path / "two.jsonl", [{"a": "No.", "b": [question]} for question in [*questions[4:], questions[0]]])
    manifest = build(
        iter([*questions, "Clean."]), "out", decontaminate=["one.jsonl", "two.jsonl"], **DATASET | {"seq_len": 4}
    )
    places = [*(f"one.jsonl, item {n}" for n in range(1, 5)), *(f"two.jsonl, item {n}" for n in range(5))]
    assert pyarrow.parquet.read_table("out/documents")["detail"].to_pylist() == [*places, None]
    assert manifest["ledger"]["top_matches"] == dict.fromkeys(places, 1)


def test_a_benchmark_in_which_nothing_can_be_looked_for_is_refused():
    texts = ["What is two and two? Four.", "Another page."]
    with pytest.raises(InputError, match="pass a lower --ngram"):
        wdsbuild.Reader(iter(texts), decontaminate=[{"q": "What is two and two?"}])
    assert list(wdsbuild.Reader(iter(texts), decontaminate=[{"q": "What is two and two?"}], ngram=5)) == texts[1:]


def test_a_held_out_split_that_is_the_benchmark_stays(tmp_path):
    save(tmp_path / "test.jsonl", [QUESTION])
    save(tmp_path / "train.jsonl", ["Clean.", QUESTION + " nine"])
    save(tmp_path / "other.jsonl", ["Other.", QUESTION + " ten"])
    splits = {"train": "train.jsonl", "validation": "other.jsonl", "test": "test.jsonl"}
    build(None, "out", split=splits, decontaminate=tmp_path / "test.jsonl", tokenizer="none")
    found = [rows(tmp_path / "out", split, member="txt") for split in splits]
    assert found == [["Clean."], ["Other."], [QUESTION]]


def test_filters_that_differ_only_in_a_password_are_different_builds():
    other = WHERE.replace("secretword", "secretmore")
    assert build(RECORDS[:5], "out", where=WHERE, **DATASET)["recipe"]["where"].startswith("url != 'ftp://host/'")
    build(RECORDS[:5], "out", where=WHERE, **DATASET)
    with pytest.raises(wdsbuild.Error, match="--where was"):
        build(RECORDS[:5], "out", where=other, **DATASET)
    tokenize(RECORDS[:5], "store", where=WHERE)
    build("store", "built", where=WHERE, **DATASET)
    with pytest.raises(UsageError, match="has no attribute"):
        build("store", "other", where=other, **DATASET)


@pytest.mark.parametrize("kind", [{"template": "{system_prompt} {q}"}, {"chat": True, "chat_template": "t.jinja"}])
def test_a_password_in_another_option_is_not_recorded(kind):
    Path("t.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}")
    turns = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    records = [{"q": "Hi.", "messages": turns}]
    prompt = "See ftp://ann:secret@host/"
    tokenize(records, "all/store", system_prompt=prompt, **kind)
    options = {"validation_frac": 0, "seq_len": 128, "pack": "pad"}
    build(records, "all/direct", system_prompt=prompt, **kind, **options)
    build("all/store", "all/built", **options)
    with pytest.raises(UsageError, match="Pass the same --system-prompt"):
        build(["all/store", iter(records)], "all/both", **options)
    build(["all/store", iter(records)], "all/both", system_prompt=prompt, **options)
    assert rows(Path("all/both")) == rows(Path("all/built")) * 2 == rows(Path("all/direct")) * 2
    assert not holders("all")


@pytest.mark.parametrize("limit", [None, 3, 5])
def test_a_dataset_copies_nothing_from_a_store_of_version_1(limit):
    store = DATA / "curated-1/store"
    assert {"manifest.json", "build.json"} < set(holders(store)) and wdsbuild.verify(store)["ok"]
    build(store, "out", limit=limit, **DATASET, **CURATED)
    build(RECORDS, "direct", limit=limit, **DATASET, **CURATED)
    assert rows(Path("out")) == rows(Path("direct")) and not holders("out")
    assert limit == 3 or "its location is not recorded" in render(str(Path("out").absolute()))


def test_what_release_1_0_finished_agrees_with_the_same_call(capsys):
    shutil.copytree(DATA / "curated-1", "old")
    tokenize(RECORDS, "old/store", **CURATED | {"quiet": False})
    build(RECORDS, "old/dataset", **DATASET, **CURATED | {"quiet": False})
    assert capsys.readouterr().err.count("is up to date") == 2
    assert wdsbuild.verify("old/dataset")["ok"] and "secret, and filtered" in render(
        str(Path("old/dataset").absolute())
    )
    assert "ftp://host/" in render(str(Path("old/store").absolute()))

    tokenize(RECORDS, "old/store", overwrite=True, **CURATED)
    build(RECORDS, "old/dataset", overwrite=True, **DATASET, **CURATED)
    assert not holders("old")


def test_store_version_2_opens_whole():
    store = DATA / "store-2"
    assert manifest_of(store)["store_version"] == 2 and wdsbuild.verify(store)["ok"] and not holders(store)
    assert build(store, "out", **DATASET)["ledger"] == build(RECORDS, "direct", **DATASET, **CURATED)["ledger"]
    assert rows(Path("out")) == rows(Path("direct"))


def in_format(name, records):
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), name, row_group_size=2)
    elif name.endswith(".csv"):
        Path(name).write_text("A title\n\ntext,n\n" + "".join(f"{one['text']},{one['n']}\n" for one in records))
    elif name.endswith(".tar"):
        with tarfile.open(name, "w") as archive:
            archive.add(save(Path("first.jsonl"), records[:2]))
            archive.add(save(Path("second.jsonl"), records[2:]))
    else:
        save(Path(name), records)


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.parquet", "a.csv", "a.tar"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_report_reads_its_examples_from_unchanged_inputs(name, is_stored, tmp_path, monkeypatch):
    in_format(name, [{"text": f"<b>page</b> {n}.", "n": n} for n in range(6)])
    if is_stored:
        tokenize(name, "store", where="n != 4")
    build("store" if is_stored else name, "out", where="n != 4", **DATASET)
    assert str(tmp_path) not in Path("out/manifest.json").read_text()
    monkeypatch.chdir("/")

    def funnel():
        return render(str(tmp_path / "out")).partition("Funnel of")[2].partition("</section>")[0]

    assert funnel().count("&lt;b&gt;page") == 1 and "page&lt;/b&gt; 4." in funnel()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"\n")
    assert "&lt;b&gt;page" not in funnel() and f"{name} has changed" in funnel()
    (tmp_path / name).unlink()
    assert f"{name} is gone" in funnel()


def test_the_report_stops_reading_far_into_a_file(tmp_path, monkeypatch):
    save(tmp_path / "a.jsonl", [{"text": f"{n} " + "x" * 10_000, "n": n} for n in range(300)])
    build("a.jsonl", "out", where="n != 1 and n != 299", tokenizer="none")
    monkeypatch.setattr("wdsbuild.inspection.report._MOST_BYTES", 1)
    page = render(str(tmp_path / "out"))
    assert page.count("cannot be shown") == 1 and "too far into its file" in page


def test_each_source_and_store_shows_its_own_curation(tmp_path):
    save(tmp_path / "bench.jsonl", [QUESTION])
    tokenize(RECORDS[:2], "clean", decontaminate="bench.jsonl", where="text != '<i>'")
    tokenize(RECORDS[2:4], "dirty")
    flags = "--where 'text != '\"'\"'<i>'\"'\"'' --decontaminate bench.jsonl --ngram 13"
    options = ("--seq-len", 8, "--validation-frac", 0, "--workers", 1)
    summary = run("build", "--mix", "clean=1", "--mix", "dirty=1", "--out", "mix", *options).stdout
    for shown in (summary, Path("mix/README.md").read_text()):
        assert f"curation of clean: {flags}\n" in shown and "curation of dirty: none\n" in shown
    page = render(str(tmp_path / "mix"))
    assert "curation of dirty: none" in page and "<i>" not in page

    joined = build(["clean", "dirty"], "joined", **DATASET)
    assert joined["recipe"]["decontaminate"] == [] and joined["recipe"]["where"] is None
    assert [(one["part"], "decontaminate" in one["options"]) for one in joined["curation"]] == [
        ("clean", True),
        ("dirty", False),
    ]
    assert json.loads(run("build", "dirty", "--out", "plain", "--json", *options).stdout)["curation"] == []
