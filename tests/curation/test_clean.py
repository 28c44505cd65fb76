"""How --clean and --tag run their cleaners, and what is reported of them. Each cleaner has tests of its own."""

import copy
import csv
import tomllib

import pyarrow
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import build, digests, run, save, save_parts
from wdsbuild.curate.clean import pieces
from wdsbuild.errors import InputError, UsageError
from wdsbuild.inspection.report import render
from wdsbuild.long_text import LongText
from wdsbuild.read.remarks import MAX_DETAILS, bounded_details

ENGLISH = """The river rose through the night, and by morning it had covered the lower meadows.
Farmers moved their cattle to the hills that stand behind the old church.
Nobody in the village could remember a spring with so much rain.
When the water finally fell, it left a layer of fine mud on every road.
The council has promised to build a higher wall before next winter."""
GERMAN = """Der Fluss stieg in der Nacht, und am Morgen hatte er die unteren Wiesen bedeckt.
Die Bauern trieben ihr Vieh auf die Hügel, die hinter der alten Kirche liegen.
Niemand im Dorf konnte sich an einen Frühling mit so viel Regen erinnern.
Als das Wasser endlich fiel, blieb auf jeder Straße feiner Schlamm zurück.
Der Gemeinderat hat versprochen, vor dem nächsten Winter eine höhere Mauer zu bauen."""
WITH_MENU = "Main menu\n" * 2 + ENGLISH  # Its repeated line fails `fineweb`, unless `c4` has removed it.
WITH_ADDRESS = f"{ENGLISH}\nPlease write to clerk@village-council.org if your house was damaged."
MASKED = WITH_ADDRESS.replace("clerk@village-council.org", "email@example.com")
WITH_CODE = f"{ENGLISH}\nThe clerk typed {{ by mistake."
SHORT = "\n".join(ENGLISH.splitlines()[:3])
PAGES = [ENGLISH, GERMAN, WITH_MENU, SHORT, WITH_ADDRESS, WITH_CODE, "12345"]
CLEANED = [ENGLISH, ENGLISH, MASKED]
PASSING = 'language in ["en"] and not gopher and not c4 and not fineweb'


def read(pages, **options):
    return list(wdsbuild.Reader(pages, **options))


def tokenize(inputs, out, **options):
    return wdsbuild.tokenize(inputs, out, tokenizer="bytes", workers=1, quiet=True, **options)


@pytest.fixture
def pages(tmp_path):
    save(tmp_path / "pages.jsonl", PAGES)
    return tmp_path / "pages.jsonl"


@pytest.mark.parametrize("clean", ["web", ["pii", "fineweb", "c4", "gopher", "language=EN"], "pii,c4, fineweb,Web"])
def test_the_order_is_fixed(clean):
    assert read(PAGES, clean=clean) == CLEANED


def test_a_language_replaces_that_of_web():
    assert read([GERMAN, ENGLISH], clean=["web", "language=de"]) == [GERMAN]
    assert read(PAGES, clean=["language=de", "web", "language=en"]) == read(PAGES, clean=["web", "language"])
    assert read([GERMAN], clean="gopher,c4,fineweb", records=True)[0].keys() == {"text", "gopher", "c4", "fineweb"}


@pytest.mark.parametrize(
    ("clean", "message"),
    [
        ("gofer", "Did you mean gopher"),
        ("c4=yes", "takes no value"),
        ("language=", "lacks a value"),
        ("blocklist", "blocklist=FILE"),
        ("language=German", "language=de"),
        ("language=en-US", r"language=en\?"),
        ("language=iw", "language=he"),
        ("language=qq", "ISO 639"),
        (["classifier=a:x", "classifier=b:x"], "one classifier"),
    ],
)
def test_a_mistake_is_named(clean, message):
    with pytest.raises(UsageError, match=message):
        read(PAGES, clean=clean)


def test_languages_have_iso_codes_and_odd_texts_have_none():
    texts = {
        "הנהר עלה במשך הלילה ובבוקר כיסה את השדות הנמוכים של הכפר": "he",
        "河水在夜裡上漲，到了早晨已經淹沒了低處的草地，農民們把牛趕到山上。": "zh",
        "河水在夜里上涨，到了早晨已经淹没了低处的草地，农民们把牛赶到山上。": "zh",
        ENGLISH.replace(", ", "\x00\x1b\x85\ufffe\U0010ffff\ufdd0 "): "en",
        f"<b {ENGLISH}": "en",
        "ok": None,
        " \n": None,
    }
    records = read(list(texts), tag="language", records=True)
    assert [record["language"] for record in records] == list(texts.values())
    assert all((0.5 <= record["language_score"] <= 1) == bool(record["language"]) for record in records)


def test_tags_change_nothing_and_select_what_clean_keeps(pages, tmp_path):
    assert read(PAGES, tag="web") == PAGES
    assert read(PAGES, tag="web", where=PASSING) == [ENGLISH, WITH_MENU, WITH_ADDRESS]
    assert read([WITH_MENU], tag="c4", clean="fineweb") == read([WITH_MENU], clean="fineweb") == []
    assert read([WITH_MENU], clean="c4", tag="fineweb", where="not fineweb") == [ENGLISH]

    tokenize(pages, tmp_path / "store", tag="web")
    with pytest.raises(UsageError, match="rewriting of c4 and pii") as refusal:
        build(tmp_path / "store", tmp_path / "refused", clean="web")
    assert f"--where '{PASSING}'" in str(refusal.value)
    build(tmp_path / "store", tmp_path / "late", where=PASSING)
    build([ENGLISH, WITH_MENU, WITH_ADDRESS], tmp_path / "expected")
    assert digests(tmp_path / "late") == digests(tmp_path / "expected")


def test_a_store_takes_only_the_rules_that_it_was_made_with(pages, tmp_path):
    tokenize(pages, tmp_path / "store", clean="web")
    manifest = build(tmp_path / "store", tmp_path / "same", clean="gopher,c4,fineweb,pii,language=en")
    assert manifest["curation"][0]["options"] == {"clean": ["web"]}
    for options in ({"clean": "language=de"}, {"tag": "gopher"}):
        with pytest.raises(UsageError, match="tokenize the text again"):
            build(tmp_path / "store", tmp_path / "other", **options)


def test_the_text_is_rewritten_where_it_was_found(tmp_path):
    records = [{"Doc": {"parts": ["x", WITH_ADDRESS]}, "n": 1}]
    given = copy.deepcopy(records)
    (record,) = read(given, text_key="doc.parts.1", clean="pii", records=True)
    assert record == {"Doc": {"parts": ["x", MASKED]}, "n": 1, "pii": 1} and given == records
    assert read([{"a.b": WITH_ADDRESS}], text_key="a.b", clean="pii") == [MASKED]
    assert read([{"text": WITH_ADDRESS.encode()}, {"text": [WITH_ADDRESS]}], clean="pii") == [MASKED] * 2
    assert read([WITH_ADDRESS], clean="pii", transform=lambda record: record["text"].upper()) == [MASKED.upper()]

    pyarrow.parquet.write_table(pyarrow.table({"body": [*PAGES, None, ""]}), tmp_path / "a.parquet")
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([["body"], *([page] for page in PAGES)])
    for name in ("a.parquet", "a.csv"):
        assert read(tmp_path / name, text_key="body", clean="web") == CLEANED


def test_a_transform_cannot_bring_in_text_that_was_not_cleaned():
    records = [{"text": None, "body": WITH_ADDRESS}, {"body": WITH_ADDRESS}]
    options = {"transform": lambda record: {"text": record["body"]}}
    assert read(records, clean="pii", **options) == []
    assert read(records, tag="pii", **options) == [WITH_ADDRESS] * 2


@pytest.mark.parametrize("gap", ["\n", " ", ","])
@pytest.mark.parametrize("kind", [str, lambda text: LongText(text.encode())])
def test_a_long_text_is_rewritten_in_pieces(monkeypatch, gap, kind):
    from wdsbuild.curate.clean.pii import Pii

    class Watched(Pii):
        def __call__(self, pages):
            assert max(map(len, pages.texts)) <= 100
            return super().__call__(pages)

    monkeypatch.setattr(pieces, "PIECE_CHARACTERS", 100)
    text = gap.join(f"«clerk{number}@village-council.org»" for number in range(50)) + gap + "-" * 300
    results = pieces.run(Watched(), ["none", kind(text)], (), ())
    assert results.attributes == {"pii": [0, 50]}
    assert str(results.texts[1]) == gap.join(["«email@example.com»"] * 50) + gap + "-" * 300


def test_examples_are_refused(tmp_path):
    with pytest.raises(UsageError, match="--clean works on a record's text"):
        build([{"q": "Why?"}], tmp_path / "out", template="{q}", clean="pii")


def test_one_source_is_cleaned_and_workers_change_nothing(tmp_path):
    save_parts(tmp_path / "web", PAGES * 20, 4)
    save(tmp_path / "cleaned.jsonl", CLEANED * 20)
    save(tmp_path / "other.jsonl", PAGES * 5)
    other = {"input": tmp_path / "other.jsonl", "weight": 1}
    for name, own, workers in (("a", {"input": tmp_path / "web", "clean": "web"}, 2), ("b", {}, 1)):
        table = {"input": tmp_path / "cleaned.jsonl", "weight": 1} | own
        build(None, tmp_path / name, mix=[table, other], workers=workers)
    assert digests(tmp_path / "a") == digests(tmp_path / "b")


def test_a_stream_is_cleaned(pages):
    def samples(inputs, **options):
        return [sample.tolist() for sample in wdsbuild.stream(inputs, tokenizer="bytes", seq_len=64, **options)]

    assert samples(pages, clean="web") == samples(CLEANED) != []


def test_each_rule_is_counted_and_shown(pages, tmp_path):
    options = ("--clean", "web", "--where", "len(text) != 5", "--tokenizer", "bytes", "--workers", 1)
    built = run("build", pages, *options, "--seq-len", 64, "--out", tmp_path / "out")
    stored = run("tokenize", pages, *options, "--out", tmp_path / "store")
    ledger = build(tmp_path / "store", tmp_path / "late", where="pii == 0", validation_frac=0)["ledger"]
    steps = [detail.split()[0] for detail in ledger["filtered"]]
    assert steps == ["--where", "--where", "c4:", "gopher:", "language:"] and set(ledger["filtered"].values()) == {1}
    for shown in (built.stdout, stored.stdout, render(str(tmp_path / "out")), render(str(tmp_path / "store"))):
        assert shown.index("language: de") < shown.index("gopher: too few words") < shown.index("c4: ")
    assert "--clean web" in built.stdout and "--clean web" in stored.stdout
    table = pyarrow.parquet.read_table(tmp_path / "out/documents").to_pydict()
    assert table["language"] == ["en", "de", "en", "en", "en", "en", None]
    late = pyarrow.parquet.read_table(tmp_path / "late/documents").to_pydict()
    assert late["language"] == table["language"]
    assert table["gopher"][3] == "too few words"


def test_many_details_of_one_step_hide_no_other():
    counts = {f"--transform f: {number:04}": 1 for number in range(1000)} | {"gopher: too few words": 3}
    kept = bounded_details(counts)
    assert len(kept) == MAX_DETAILS + 1 and kept["gopher: too few words"] == 3


def test_a_corpus_in_another_language_is_told_so(tmp_path, capsys):
    for make in (build, tokenize):
        with pytest.raises(InputError, match=r"3 de\).*--clean language=de"):
            make([GERMAN] * 3, tmp_path / f"empty-{make.__name__}", clean="web")
        make([GERMAN] * 3 + [ENGLISH, WITH_ADDRESS], tmp_path / make.__name__, clean="web", split_seed=1)
        assert "dropped 3 of the 5 texts" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="--clean language=de, which keeps no other"):
        assert read([GERMAN], clean="web") == []
    with pytest.raises(InputError, match="--clean language=de"):
        list(wdsbuild.stream([GERMAN], tokenizer="bytes", seq_len=64, clean="web"))


def test_a_blocklist_needs_urls(tmp_path):
    (tmp_path / "list.txt").write_text("b.example\n")
    clean = f"blocklist={tmp_path}/list.txt"
    save(tmp_path / "a.jsonl", [{"text": "a", "metadata": {"url": "http://b.example/"}}, {"text": "b"}])
    assert read(tmp_path / "a.jsonl", clean=clean) == ["b"]
    save(tmp_path / "b.jsonl", [{"text": "a", "link": "http://b.example/"}])
    with pytest.raises(InputError, match=r'the field "url".*link'):
        read(tmp_path / "b.jsonl", clean=clean)


def test_a_blocklist_is_known_by_its_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(
        tmp_path / "pages.jsonl",
        [{"text": ENGLISH, "url": "https://a.example/"}, {"text": GERMAN, "host": "b.example"}],
    )
    (tmp_path / "list.txt").write_text("b.example\n")
    manifest = build("pages.jsonl", "out", clean="blocklist=list.txt", validation_frac=0)
    assert manifest["ledger"]["documents"]["skipped"] == {"filtered": 1}
    assert tomllib.loads((tmp_path / "out/recipe.toml").read_text())["clean"] == [f"blocklist={tmp_path}/list.txt"]
    assert wdsbuild.build(None, "out", config="out/recipe.toml", quiet=True) == manifest

    (tmp_path / "list.txt").write_text("a.example\n")
    with pytest.raises(InputError, match=r"list\.txt has changed"):
        wdsbuild.build(None, "again", config="out/recipe.toml", quiet=True)
    with pytest.raises(wdsbuild.errors.Error, match="--overwrite"):
        build("pages.jsonl", "out", clean="blocklist=list.txt", validation_frac=0)
