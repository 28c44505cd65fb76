import csv
import datetime
import decimal

import pyarrow
import pyarrow.parquet
import pytest

import wdsbuild
from tests.corpora import assert_balanced, build, rows, run, save
from wdsbuild.errors import InputError, UsageError

RECORDS = [
    {"text": "a", "score": 0.25, "year": 9, "lang": "en", "ok": True, "zip code": "01234", "least": 8},
    {"text": "b", "score": 0.3, "year": 10, "lang": "de", "ok": False, "zip code": "1234", "least": 9},
    {"text": "c", "score": None, "year": 100, "lang": "en", "ok": None, "zip code": None, "least": 101},
    {"text": "dd", "score": 12.0, "year": -1, "lang": None, "ok": True, "zip code": "x", "least": None},
]


@pytest.fixture(params=["jsonl", "sparse.jsonl", "csv", "parquet", "list"])
def records(request, tmp_path):
    path = tmp_path / f"records.{request.param}"
    if request.param == "csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, RECORDS[0])
            writer.writeheader()
            writer.writerows(RECORDS)
    elif request.param == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), path)
    elif request.param == "sparse.jsonl":
        save(path, [{key: value for key, value in record.items() if value is not None} for record in RECORDS])
    else:
        save(path, RECORDS)
    return RECORDS if request.param == "list" else path


EXPRESSIONS = {
    "score >= 0.3": "b dd",
    "score < 0.3": "a",
    "score<.3": "a",
    '"x .5"|length == 4 and score < .3': "a",
    "not score < 0.3": "b c dd",
    'score > 1 or lang == "en"': "a c dd",
    'lang != "en"': "b dd",
    "year > 9": "b c",
    "9 < year <= 10": "b",
    "year > least": "a b",
    "year in [9, 100]": "a c",
    "year * 2 - 1 == 19": "b",
    "score * 2 > 0.55": "b dd",
    "year|abs == 1": "dd",
    "ok": "a dd",
    "ok == false": "b",
    "not ok": "b c",
    "score is none": "c",
    "score == null": "c",
    "score != none": "a b dd",
    "lang is defined": "a b c",
    "score|default(1) >= 1": "c dd",
    "score|float > 0.26": "b dd",
    '_["zip code"] == "01234"': "a",
    'lang.startswith("e")': "a c",
    'LANG in ["de", "fr"]': "b",
    "len(text) > 1 and text|length < 3": "dd",
}


def test_every_format_gives_the_same(records):
    assert {where: " ".join(wdsbuild.Reader(records, where=where)) for where in EXPRESSIONS} == EXPRESSIONS


def test_nested_fields_dates_and_names_that_jinja_has():
    records = [
        {"text": "a", "meta": {"items": 2, "tags": ["x"]}, "range": 1, "len": 1, "day": datetime.date(2020, 5, 1)},
        {"text": "b", "meta": None, "range": 2, "len": decimal.Decimal("0.3"), "day": datetime.date(2019, 5, 1)},
    ]
    wanted = {
        "meta.items > 1": "a", '"x" in meta.tags': "a", 'meta.tags[0] == "x"': "a", 'meta.get("items") == 2': "a",
        "range == 2": "b", "len <= 0.3": "b", 'day < "2020-01-01"': "b",
    }  # fmt: skip
    assert {where: "".join(wdsbuild.Reader(records, where=where)) for where in wanted} == wanted


def test_a_field_that_no_record_has_is_refused_with_those_that_exist(records, tmp_path):
    message = r'has the field "scroe".*found: lang, least, ok, score, text, year, zip code'
    for read in (
        lambda where: list(wdsbuild.Reader(records, where=where)),
        lambda where: list(wdsbuild.stream(records, "bytes", where=where)),
        lambda where: build(records, tmp_path / "out", where=where),
        lambda where: build(records, tmp_path / "out", where=where, dry_run=True),
        lambda where: wdsbuild.tokenize(records, tmp_path / "store", tokenizer="bytes", where=where),
    ):
        with pytest.raises(InputError, match=message):
            read('scroe > 1 or lang == "en"')


def test_a_field_may_first_come_in_the_last_file(tmp_path, capsys):
    files = [save(tmp_path / "1.jsonl", ["a"]), save(tmp_path / "2.jsonl", [{"text": "b", "meta": {"score": 1}}])]
    manifest = build(files, tmp_path / "out", tokenizer="none", validation_frac=0, where="meta.score > 0")
    assert rows(tmp_path / "out", member="txt") == ["b"]
    assert manifest["ledger"]["documents"]["skipped"] == {"filtered": 1}
    assert 'have no field "meta.score"' in capsys.readouterr().err
    assert_balanced(manifest)


@pytest.mark.parametrize("where", ["score = 1", "a && b", "", "score|random", "int(score)", "_", "1 }} {{ 2"])
def test_a_wrong_expression_is_refused_at_once(where):
    with pytest.raises(UsageError, match="--where"):
        wdsbuild.Reader(RECORDS, where=where)


@pytest.mark.parametrize(("where", "remedy"), [("min(score, 2)", "score if score < 2"), ("log(score)", "--transform")])
def test_the_remedy_for_a_function_is_one_that_works(where, remedy):
    with pytest.raises(UsageError, match=remedy):
        wdsbuild.Reader(RECORDS, where=where)


@pytest.mark.parametrize("where", ["lang > 3", "year / 0", "text.__class__.__subclasses__()|length > 0"])
def test_what_cannot_be_evaluated_keeps_nothing(where, tmp_path):
    result = run(
        "build", save(tmp_path / "a.jsonl", RECORDS), "--out", tmp_path / "out", "--tokenizer", "none", "--where", where
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "a.jsonl, line 1: --where" in result.stderr or "No record of" in result.stderr


def test_only_the_needed_parquet_columns_are_read(tmp_path):
    path = tmp_path / "a.parquet"
    table = pyarrow.table({"html": ["<p>" * 99] * 2, "text": ["a", "b"], "score": [1, 2]})
    pyarrow.parquet.write_table(table, path, write_page_checksum=True, use_dictionary=False)
    column = pyarrow.parquet.read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek(column.data_page_offset)
        file.write(bytes(column.total_compressed_size))
    assert list(wdsbuild.Reader(path, where="score > 1")) == ["b"]
    with pytest.raises(InputError):
        list(wdsbuild.Reader(path, where="html"))


def test_records_are_given_whole(tmp_path):
    given = [{"text": "a", "n": 1}, {"messages": []}, {"text": ""}, "bare"]
    reader = wdsbuild.Reader(save(tmp_path / "a.jsonl", given), records=True)
    assert list(reader) == [{"text": "a", "n": 1}, {"messages": []}, {"text": "bare"}]
    assert reader.tally.skipped == {"empty": 1}
