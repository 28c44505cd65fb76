"""--tokenizer none with ids and attributes, and such a dataset as an input."""

import json
import math
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import wdsbuild
from tests.corpora import assert_balanced, build, manifest_of, save, save_parts, shard_paths, stock_samples, texts
from tests.pipeline.test_safety import crash_before_writing
from tests.servers import http_server
from wdsbuild.errors import InputError, UsageError
from wdsbuild.inspection.inspect import inspect

FORMATS = ["parquet", "arrow", "mds", "tar"]
KEEP = ["score", "meta.lang", "n", "ok"]
ODD_TEXTS = ["\ufeffmarked\r\n", '{"text": "JSON"}', "PAR1\x15", " \0\x01 binary ", "<html>é𝄞</html>", "BZh91AY&SY"]
RECORDS = [
    {"text": text, "id": f"d{n}", "score": n % 5 if n < 40 else n / 64, "meta": {"lang": "de" * (n % 3) or None}}
    | ({"n": n, "ok": n % 2 == 0} if n % 7 else {})
    for n, text in enumerate([*texts(70), *ODD_TEXTS])
]
WRITTEN = [
    {"text": r["text"], "id": r["id"], "score": float(r["score"]), "meta.lang": r["meta"]["lang"]}
    | {"n": r.get("n"), "ok": r.get("ok")}
    for r in RECORDS
]


def clean(inputs, out, format="parquet", **options):
    defaults = {"tokenizer": "none", "keep": KEEP} | ({} if format == "tar" else {"format": format})
    build(inputs, out, **defaults | ({} if "split" in options else {"validation_frac": 0}) | options)
    return out


def read_back(out, split="train"):
    """By pyarrow, by stock webdataset, or by the description of MDS."""
    paths = shard_paths(out, split)
    if paths[0].endswith(".parquet"):
        return pa.concat_tables(map(pq.read_table, paths)).to_pylist()
    if paths[0].endswith(".arrow"):
        return pa.concat_tables(pa.ipc.open_stream(path).read_all() for path in paths).to_pylist()
    if paths[0].endswith(".mds"):
        return [sample for path in paths for sample in mds_samples(Path(path))]
    return [{"text": sample["txt"], **sample.get("json", {})} for sample in stock_samples(out, split)]


def mds_samples(path):
    data = path.read_bytes()
    shard = json.loads((path.parent / "index.json").read_text())["shards"][0]
    columns = list(zip(shard["column_names"], shard["column_encodings"], shard["column_sizes"], strict=True))

    def number(at):
        return int.from_bytes(data[at : at + 4], "little")

    for start in (number(4 + 4 * n) for n in range(number(0))):
        at = start + 4 * len(columns)
        sample = {}
        for index, (name, encoding, _) in enumerate(columns):
            value = data[at : at + number(start + 4 * index)]
            sample[name] = {"str": bytes.decode, "json": json.loads}[encoding](value)
            at += len(value)
        yield sample


def hashes(out):
    return {name: [shard["sha256"] for shard in split["shards"]] for name, split in manifest_of(out)["splits"].items()}


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "source.jsonl", RECORDS)


@pytest.mark.parametrize("format", FORMATS)
def test_ids_and_attributes_are_written_with_their_types(source, out, format):
    clean(source, out, format, id_key="id", max_size=16_000)
    assert repr(read_back(out)) == repr(WRITTEN)
    manifest = manifest_of(out)
    assert_balanced(manifest)
    assert manifest["ledger"]["tokens"]["written"] == sum(len(record["text"].encode()) for record in RECORDS)
    assert max(shard["bytes"] for shard in manifest["splits"]["train"]["shards"]) <= 16_000
    assert wdsbuild.verify(out)["ok"]
    (sample,) = inspect(str(out), None, start=3, count=1)["samples"]
    assert [stretch["text"] for stretch in sample["stretches"]] == [RECORDS[3]["text"]]


def test_datasets_and_our_loaders_read_them(source, tmp_path):
    import datasets

    cache = str(tmp_path / "cache")
    parquet = datasets.load_dataset(str(clean(source, tmp_path / "p")), split="train", cache_dir=cache)
    assert [feature.dtype for feature in parquet.features.values()] == [
        *("string", "string", "float64", "string", "int64", "bool")
    ]
    assert parquet.to_list() == WRITTEN
    assert datasets.load_from_disk(str(clean(source, tmp_path / "a", "arrow")))["train"].to_list() == WRITTEN
    tar = clean(source, tmp_path / "t", "tar")
    assert list(wdsbuild.Dataset(tar)) == WRITTEN
    late = clean([{"text": "a"}] * 6 + RECORDS, tmp_path / "nulls first", "tar")
    samples = datasets.load_dataset(str(late), split="train", cache_dir=cache).to_list()
    assert [{"text": sample["txt"], **sample["json"]} for sample in samples[6:]] == WRITTEN
    batch = next(iter(wdsbuild.Loader(tar, batch_size=2, shuffle=False)))
    assert batch == {"text": [record["text"] for record in RECORDS[:2]]}


def test_a_corpus_without_ids_needs_none(out):
    assert read_back(clean([{"text": "a", "n": 1}], out, keep="n")) == [
        {"text": "a", "id": xxhash.xxh3_128_hexdigest(b"a"), "n": 1}
    ]


def test_what_the_id_is(tmp_path):
    source = save(tmp_path / "in.jsonl", [{"text": "a", "id": 7, "url": "u"}, {"text": "b"}])

    def written(name, **options):
        return read_back(clean(source, tmp_path / name, **options))

    hashed = xxhash.xxh3_128_hexdigest(b"b")
    assert written("plain", keep=[]) == [{"text": "a"}, {"text": "b"}]
    assert written("cut", keep="url", concat_text=2, eos="|") == [{"text": "a|"}, {"text": "b|"}]
    assert written("named", keep=[], id_key="url") == [{"text": "a", "id": "u"}, {"text": "b", "id": hashed}]
    assert written("implied", keep="id") == [
        {"text": "a", "id": "7", "field_id": 7},
        {"text": "b", "id": hashed, "field_id": None},
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_infinity_and_an_attribute_without_values_survive(tmp_path, format):
    records = [{"text": "a", "id": "null", "x": -math.inf, "y": None}, {"text": "b", "id": "", "x": 1.5, "y": None}]
    first = clean(records, tmp_path / "first", format, keep="x,y")
    assert wdsbuild.verify(first)["ok"]
    assert read_back(first) == read_back(clean(first, tmp_path / "second", keep="x,y")) == records


@pytest.mark.parametrize("format", ["parquet", "tar"])
def test_fields_stay_with_their_text_and_the_bytes_are_the_same(small_units, monkeypatch, tmp_path, format):
    records = RECORDS + RECORDS[:9]
    options = {"where": "score != 1", "dedup": True, "shuffle": True, "repeat": "2 if score > 2 else 1", "shards": 3}
    options |= {"subset": {"few": "train:5"}}
    whole = clean(save(tmp_path / "all.jsonl", records), tmp_path / "whole", format, **options)
    found = read_back(whole)
    expected = [record for record in WRITTEN if record["score"] != 1 for _ in range(1 + (record["score"] > 2))]
    assert Counter(map(repr, found)) == Counter(map(repr, expected)) and found != expected
    assert read_back(whole, "few") == found[:5]

    parts = save_parts(tmp_path / "parts", records, 6)
    monkeypatch.setattr(f"{__name__}.build", lambda *call, **own: crash_before_writing(monkeypatch, *call, **own))
    clean(parts, tmp_path / "resumed", format, **options)
    monkeypatch.setattr(f"{__name__}.build", wdsbuild.build)
    assert hashes(clean(parts, tmp_path / "resumed", format, workers=2, quiet=True, **options)) == hashes(whole)


def test_given_splits_have_the_same_columns_and_a_dry_run_counts_them(source, tmp_path, out):
    test = save(tmp_path / "other.jsonl", [{"text": "question"}])
    options = {"tokenizer": "none", "format": "parquet"}
    options["split"] = {"train": {"input": source, "keep": "score"}, "test": test}
    estimate = build(None, out, dry_run=True, **options | {"split": {"train": options["split"]["train"]}})
    manifest = build(None, out, **options)
    assert [(record["text"], record["score"]) for record in read_back(out, "test")] == [("question", None)]
    assert pq.read_schema(shard_paths(out, "test")[0]) == pq.read_schema(shard_paths(out)[0])
    assert estimate["splits"]["train"]["tokens"] == manifest["splits"]["train"]["tokens"]["written"]


def test_an_estimate_counts_the_fields(small_units, tmp_path, out):
    parts = save_parts(tmp_path / "parts", RECORDS, 8)
    options = {"tokenizer": "none", "format": "arrow", "dry_run": True, "validation_frac": 0}
    with_fields = build(parts, out, keep=KEEP, **options)
    assert not with_fields["exact"] and with_fields["output_bytes"] > build(parts, out, **options)["output_bytes"]


# As an input.


def with_splits(source, out, format="parquet", **options):
    return clean(source, out, format, validation_frac=0.3, max_count=9, subset={"train-few": "train:4"}, **options)


@pytest.mark.parametrize(
    "format, compression", [("parquet", "zstd"), ("arrow", "none"), ("mds", "zstd"), ("mds", "none"), ("tar", "gzip")]
)
def test_the_round_trip_gives_the_same_tokens_and_splits(source, tmp_path, format, compression):
    cleaned = with_splits(source, tmp_path / "cleaned", format, compression=compression)
    options = {"where": "score > 0.6 and meta.lang != 'de'", "keep": "score", "id_key": "id"}
    build(source, tmp_path / "direct", validation_frac=0.3, **options)
    expected = hashes(tmp_path / "direct")
    assert expected["train"] and expected["validation"]
    with http_server(tmp_path) as server:
        for number, location in enumerate([cleaned, f"{server.url}/cleaned", f"{server.url}/cleaned/?key=secret"]):
            build(location, tmp_path / f"again{number}", **options)
            assert hashes(tmp_path / f"again{number}") == expected


@pytest.mark.parametrize("format", FORMATS)
def test_a_raw_split_is_read_as_its_records(source, tmp_path, format):
    test = save(tmp_path / "other.jsonl", [{"text": "question", "answer": 4}])
    cleaned = clean(None, tmp_path / "cleaned", format, split={"train": source, "test": test}, raw="test", keep=[])
    again = clean(cleaned, tmp_path / "again", keep=[], raw="test")
    assert read_back(again, "test") == [{"text": "question", "answer": 4}]
    assert read_back(again) == [{"text": record["text"]} for record in RECORDS]


def test_from_a_bucket(source, tmp_path, bucket):
    cleaned = clean(source, f"{bucket}/cleaned", subset={"few": "train:4"})
    assert read_back(clean(cleaned, tmp_path / "again")) == WRITTEN


@pytest.mark.parametrize("format", FORMATS)
def test_with_one_split_it_is_a_plain_input(source, tmp_path, format):
    cleaned = clean(source, tmp_path / "cleaned", format, subset={"few": "train:4"}, max_count=30)
    assert list(wdsbuild.Reader(cleaned)) == [record["text"] for record in RECORDS]
    assert read_back(clean(cleaned, tmp_path / "again")) == WRITTEN


@pytest.mark.parametrize("format", ["parquet", "mds"])
def test_where_splits_have_no_place_the_refusal_names_the_files(source, tmp_path, out, format):
    cleaned = with_splits(source, tmp_path / "cleaned", format)
    train = [record["text"] for record in read_back(cleaned)]
    with http_server(tmp_path) as server:
        for location in (str(cleaned), f"{server.url}/cleaned"):
            with pytest.raises(UsageError, match="different splits") as refusal:
                wdsbuild.tokenize(location, out, tokenizer="bytes")
            named = shlex.split(str(refusal.value).partition("wdsbuild tokenize ")[2])
            assert list(wdsbuild.Reader(named)) == train
    for call in (
        lambda: build(None, out, mix={str(cleaned): 1}),
        lambda: build(None, out, split={"train": cleaned}),
        lambda: wdsbuild.Reader(cleaned),
        lambda: next(iter(wdsbuild.stream(cleaned, "bytes", 8))),
    ):
        with pytest.raises(UsageError, match="different splits"):
            call()


def test_a_pattern_reads_no_subset_or_provenance(source, tmp_path):
    cleaned = clean(source, tmp_path / "cleaned", subset={"few": "train:4"})
    assert list((cleaned / "documents").glob("*.parquet"))
    for inputs in (cleaned / "**/*.parquet", sorted(cleaned.rglob("*.parquet"))):
        assert list(wdsbuild.Reader(inputs)) == [record["text"] for record in RECORDS]
    assert len(list(wdsbuild.Reader(cleaned / "few-*"))) == 4
    with pytest.raises(UsageError, match="only a part of a built dataset"):
        wdsbuild.Reader(sorted(cleaned.iterdir()))


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_or_unfinished_one_is_refused(source, tmp_path, format):
    whole = clean(source, tmp_path / "whole", format, shards=2, compression="none")
    faults = {
        "is missing": lambda shard, manifest: shard.unlink(),
        "bytes, and not": lambda shard, manifest: shard.write_bytes(shard.read_bytes()[:-1]),
        "(?i)checksum|CRC": lambda shard, manifest: shard.write_bytes(shard.read_bytes().replace(b"0:1 ", b"0:2 ")),
        "manifest fails": lambda shard, manifest: manifest.write_text(manifest.read_text().replace('"train":', '"a":')),
        "unfinished": lambda shard, manifest: manifest.unlink(),
    }
    for number, (message, damage) in enumerate(faults.items()):
        copy = shutil.copytree(whole, tmp_path / f"copy{number}")
        damage(Path(shard_paths(copy)[0]), copy / "manifest.json")
        with pytest.raises(InputError, match=message):
            list(wdsbuild.Reader(copy))


def test_tokens_and_cut_text_are_refused(source, tmp_path):
    build(source, tmp_path / "tokens", format="mds")
    with pytest.raises(UsageError, match="dataset of tokens, and holds no text"):
        wdsbuild.Reader(tmp_path / "tokens")
    with pytest.raises(InputError, match="tokenized already"):
        list(wdsbuild.Reader(shutil.copy(shard_paths(tmp_path / "tokens")[0], tmp_path)))
    with pytest.raises(UsageError, match="joined and cut by --concat-text"):
        wdsbuild.Reader(clean(source, tmp_path / "cut", concat_text=50, eos="|"))
