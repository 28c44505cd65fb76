"""What `tokenize` and builds from stores refuse, survive and say."""

import json
import os
import signal
import subprocess
import time

import pytest

import wdsbuild
from tests.corpora import build, command, digests, save, texts
from tests.pipeline.test_stores import TEMPLATE, from_store, tokenize
from tests.servers import http_server
from wdsbuild import cli, storage
from wdsbuild.errors import DamagedError, UsageError
from wdsbuild.store import columns, section
from wdsbuild.store.tokenize import Tokenizing


@pytest.fixture
def store(small_units, corpus, tmp_path):
    return tokenize(corpus, tmp_path / "store")


@pytest.fixture
def expected(corpus, tmp_path):
    build(corpus, tmp_path / "expected")
    return digests(tmp_path / "expected")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def said(capsys, *arguments):
    status = cli.main(list(map(str, arguments)))
    printed = capsys.readouterr()
    return status, printed.out + printed.err


def test_the_commands(corpus, tmp_path, out, expected, capsys):
    store = tmp_path / "my store"
    save(corpus / "z.jsonl", [{"text": ""}])
    call = ("tokenize", corpus, "--out", store, "--tokenizer", "bytes", "--workers", 1)
    status, text = said(capsys, *call)
    assert status == 0 and f"wdsbuild build '{store}' --out" in text and "301 read = 300 kept + 1 skipped" in text
    assert "up to date" in said(capsys, *call)[1]
    assert "300 documents" in said(capsys, "verify", store)[1]
    assert "part-1.jsonl.zst, record 1 ---\ntrained | 0:61 " in said(capsys, "inspect", store, "--start", 61)[1]
    assert said(capsys, "report", store, "--out", tmp_path / "r.html")[0] == 0
    assert "skipped: empty" in (tmp_path / "r.html").read_text() and "0:200 " in (tmp_path / "r.html").read_text()
    assert "documents: 300" in said(capsys, "build", store, "--dry-run")[1]
    assert said(capsys, "build", store, "--out", out, "--seq-len", 64, "--workers", 1)[0] == 0
    assert digests(out) == expected
    assert said(capsys, *call, "--seq-len", 8) == (
        2,
        "error: --seq-len is no option of `tokenize`. Pass it to `wdsbuild build`, with the store.\n",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "--split-seed"),
        ({"tokenizer": "none"}, "holds tokens"),
        ({"limit": "train=5"}, "has no splits"),
    ],
)
def test_what_tokenize_refuses(corpus, out, options, message):
    with pytest.raises(UsageError, match=message):
        tokenize(corpus, out, **options)
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "gpt2"}, "--tokenizer is gpt2 .* but was bytes"),
        ({"tokenizer": "none"}, "--tokenizer is none here, but was bytes"),
        ({"eos": "none"}, "--eos is 'none' here, but was '<.endoftext.>'"),
        ({"chat": True}, "--chat is on here, but was off"),
        ({"split_seed": 4}, "--split-seed is 4 here, but was 0"),
        ({"text_key": "body"}, "--text-key is 'body' here, but was 'text'"),
        ({"min_chars": 9}, "--min-chars is 9 here, but was 0"),
    ],
)
def test_an_option_that_contradicts_a_store_is_refused(store, out, options, message):
    with pytest.raises(UsageError, match=message):
        from_store(store, out, **options)
    assert not out.exists()


def test_reading_options_apply_to_the_text_beside_a_store(store, tmp_path, out):
    more = save(tmp_path / "more.jsonl", [{"body": text} for text in texts(7, seed=1)])
    assert from_store([store, more], out, text_key="body")["ledger"]["documents"]["kept"] == 307
    with pytest.raises(UsageError, match="--min-chars"):
        from_store([store, more], out, text_key="body", min_chars=9)
    with pytest.raises(UsageError, match="--raw test keeps records"):
        from_store(None, out, split={"train": more, "test": store}, raw="test")


def test_stores_that_disagree_are_refused(store, corpus, tmp_path, out):
    with pytest.raises(UsageError, match=r"--split-seed is 0 in one, and 3 in the other"):
        from_store([store, tokenize(corpus, tmp_path / "other", split_seed=3)], out)
    talk = [{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}]
    (tmp_path / "a.jinja").write_text(TEMPLATE)
    (tmp_path / "b.jinja").write_text("!" + TEMPLATE)
    chat = tokenize(talk, tmp_path / "chat", chat=True, chat_template=tmp_path / "a.jinja")
    with pytest.raises(UsageError, match=r"--chat-template is .*b.jinja .* but was .*a.jinja"):
        from_store(chat, out, chat_template=tmp_path / "b.jinja")


def test_stores_and_datasets_are_kept_apart(store, corpus, tmp_path, out):
    from_store(store, out)
    before = contents(store), contents(out)
    for call, message in [
        (lambda: tokenize(corpus, out, overwrite=True), "holds a dataset"),
        (lambda: build(corpus, store, overwrite=True), "holds a token store"),
        (lambda: from_store(store, store), "output"),
        (lambda: from_store(store, store / "out"), "--out is inside the store"),
        (lambda: from_store(store, tmp_path / "new", work_dir=store), "--work-dir is inside the store"),
        (lambda: build(out, tmp_path / "new"), "is a built dataset"),
        (lambda: tokenize(store, tmp_path / "new"), "token store already"),
        (lambda: wdsbuild.Reader(store), "holds no text"),
        (lambda: next(iter(wdsbuild.stream(store, "bytes", 8))), "holds no text"),
        (lambda: wdsbuild.Dataset(store), "wdsbuild build STORE"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    assert (contents(store), contents(out)) == before


def test_a_part_of_a_store_or_dataset_says_what_it_is(store, tmp_path, out):
    from_store(store, out)
    for folder, message in [(store, "only a part of a token store. Give the store's folder"), (out, "a built dataset")]:
        for inputs in (folder / "*", sorted(folder.iterdir()), folder / "manifest.json", folder / "build.json"):
            with pytest.raises(UsageError, match=message):
                build(inputs, tmp_path / "new")


def test_a_store_that_has_no_section_yet_is_unfinished(store, tmp_path, out):
    (tmp_path / "begun").mkdir()
    (store / "build.json").rename(tmp_path / "begun/build.json")
    with http_server(tmp_path) as server:
        for begun in (tmp_path / "begun", f"{server.url}/begun"):
            with pytest.raises(wdsbuild.Error, match="begun is unfinished"):
                build(begun, out)


def test_other_files_are_never_written_over(corpus, out):
    save(out / "manifest.json", ["mine"])
    with pytest.raises(wdsbuild.Error, match="cannot tell are its own"):
        tokenize(corpus, out, overwrite=True)


def test_a_folder_of_stores_is_read_unless_it_has_text_too(corpus, tmp_path, expected):
    for number, file in enumerate(sorted(corpus.iterdir())):
        tokenize(file, tmp_path / f"stores/{number * 5}")
    tokenize(corpus, corpus / "tokens")
    for number, inputs in enumerate([tmp_path / "stores", tmp_path / "stores/*", corpus]):
        manifest = build(inputs, tmp_path / f"out{number}")
        assert digests(tmp_path / f"out{number}") == expected
    assert "tokens (a token store beside text" in manifest["ledger"]["passed_over_names"][0]


def test_a_store_is_replaced_only_on_request_and_stays_whole_until_then(store, corpus, tmp_path, monkeypatch):
    (corpus / "part-4.jsonl.zst").unlink()
    with pytest.raises(wdsbuild.Error, match=r"input removed: part-4.*--overwrite"):
        tokenize(corpus, store)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wdsbuild.pipeline.make_store.StoreManifest", lambda **_: 1 / 0)
        tokenize(corpus, store, eos="none", fresh=True)
    assert wdsbuild.verify(store)["documents"] == 300

    clean = contents(tokenize(corpus, tmp_path / "clean"))
    monkeypatch.setattr(Tokenizing, "write_section", lambda *_: pytest.fail("A file that stays was tokenized again."))
    assert contents(tokenize(corpus, store, overwrite=True)) == clean


def test_bad_input_can_be_mended_without_overwrite(small_units, corpus, out):
    (corpus / "z.jsonl").write_text("{oops\n")
    with pytest.raises(wdsbuild.Error, match=r"z\.jsonl"):
        tokenize(corpus, out)
    (corpus / "z.jsonl").unlink()
    assert wdsbuild.verify(tokenize(corpus, out))["documents"] == 300


def test_a_killed_run_resumes(large_corpus, tmp_path, out, capsys):
    store = tmp_path / "store"
    call = command("tokenize", large_corpus, "--out", store, "--tokenizer", "bytes", "--workers", 1)
    with subprocess.Popen(call, stderr=subprocess.DEVNULL) as process:
        while not list(store.glob("sections/[0-9a-f]*")):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGKILL)
    with pytest.raises(wdsbuild.Error, match="is unfinished"):
        from_store(store, out)
    tokenize(large_corpus, store, quiet=False)
    assert "Reused the work" in capsys.readouterr().err
    assert contents(store) == contents(tokenize(large_corpus, tmp_path / "whole"))


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
@pytest.mark.parametrize("pattern", ["sections/*", "sections.bin", "manifest.json"])
def test_damage_names_the_file_and_is_mended(store, corpus, out, pattern, harm):
    whole = contents(store)
    file = next(store.glob(pattern))
    data = bytearray(file.read_bytes())
    data[data.index(b'"tokens": ') + 11 if file.suffix == ".json" else 20] ^= 1
    file.write_bytes(data if harm == "flip" else data[:-9])
    if harm == "remove":
        file.unlink()
    with pytest.raises(wdsbuild.Error, match=file.name):
        from_store(store, out)
    with pytest.raises(wdsbuild.Error, match="unfinished" if not (store / "manifest.json").exists() else file.name):
        wdsbuild.verify(store)
    assert contents(tokenize(corpus, store, fresh=harm == "flip")) == whole


def test_a_damaged_tokenizer_is_named(corpus, tmp_path, out):
    store = tokenize(corpus, tmp_path / "store", tokenizer="gpt2", limit=5)
    os.truncate(store / "tokenizer/tokenizer.json", 100)
    for call in (lambda: from_store(store, out), lambda: wdsbuild.verify(store)):
        with pytest.raises(DamagedError, match=r"tokenizer/tokenizer\.json"):
            call()


def test_a_later_version_says_to_upgrade(store, out):
    (store / "manifest.json").write_text(json.dumps({"store_version": 3}))
    with pytest.raises(wdsbuild.Error, match=r"store version 3.*Upgrade"):
        from_store(store, out)


def test_further_columns_are_ignored(corpus, tmp_path, out, expected, monkeypatch):
    def with_signature(*arguments):
        own = columns.document_columns(*arguments)
        return own | {"further": own[columns.HASH]}

    with monkeypatch.context() as patch:
        patch.setattr(section, "document_dtypes", lambda _: {"further": "<u8"} | columns.DOCUMENT_COLUMNS)
        patch.setattr("wdsbuild.store.tokenize.document_columns", with_signature)
        store = tokenize(corpus, tmp_path / "store")
    assert b'"further"' in next(store.glob("sections/*")).read_bytes()
    from_store(store, out)
    assert digests(out) == expected and wdsbuild.verify(store)["ok"]


def test_a_store_in_a_bucket(small_units, corpus, bucket, out, expected, capsys):
    store = tokenize(corpus, f"{bucket}/store")
    tokenize(corpus, store, quiet=False)
    assert "up to date" in capsys.readouterr().err
    assert len(storage.children(f"{store}/sections")) == wdsbuild.verify(store)["sections"] == 5
    from_store(store, out, workers=2)
    assert digests(out) == expected


def test_a_store_over_http(store, tmp_path, out, expected):
    with http_server(tmp_path) as server:
        assert wdsbuild.verify(f"{server.url}/store")["ok"]
        store.rename(tmp_path / "store.jsonl")
        from_store(f"{server.url}/store.jsonl/?token=secret", out)
        with pytest.raises(UsageError, match="is a built dataset"):
            build(f"{server.url}/out", tmp_path / "new")
    assert digests(out) == expected
    assert not any(b"secret" in data for data in contents(out).values())
