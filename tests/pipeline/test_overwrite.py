"""--overwrite costs the user nothing."""

import errno
import os

import pytest

import wdsbuild
from tests.corpora import build, digests, manifest_of, rows, save, texts
from tests.pipeline.test_safety import snapshot
from wdsbuild import storage

CHAT = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"


def fail_to_create(patch, ending):
    """The store is full when a file whose name ends like this is written."""
    create = storage.create

    def failing(url, **options):
        if url.endswith(ending):
            raise wdsbuild.Error("No space left")
        return create(url, **options)

    patch.setattr(storage, "create", failing)


@pytest.mark.parametrize("way", ["named", "linked", "split", "mix", "in a bucket"])
def test_a_build_never_replaces_its_own_input(corpus, tmp_path, bucket, way):
    out = f"{bucket}/out" if way == "in a bucket" else str(tmp_path / "out")
    build(corpus, out, tokenizer="none")
    before = digests(out)
    shard = f"{out}/train-000000.tar.gz"
    if way == "linked":
        os.symlink(shard, tmp_path / "link.tar.gz")
        shard = str(tmp_path / "link.tar.gz")
    call = {"split": {"split": {"train": corpus, "test": shard}}, "mix": {"mix": {shard: 1}}}.get(way, {})
    with pytest.raises(wdsbuild.Error, match=r"reads .*train-000000\.tar\.gz, and would replace it"):
        build(None if call else shard, out, overwrite=True, **call)
    assert digests(out) == before and wdsbuild.verify(out)["ok"]


def test_a_chat_template_in_the_old_tokenizers_copy_is_not_removed(corpus, tmp_path, out):
    build(corpus, tmp_path / "first", tokenizer="gpt2")
    (tmp_path / "first/tokenizer/chat_template.jinja").write_text(CHAT)
    chats = save(tmp_path / "chats.jsonl", [{"prompt": text, "completion": "Yes."} for text in texts(20, words=3)])
    options = {"chat": True, "train_on": "all", "overwrite": True}
    build(chats, out, tokenizer=tmp_path / "first/tokenizer", **options)
    options["chat_template"] = out / "tokenizer/chat_template.jinja"
    with pytest.raises(wdsbuild.Error, match=r"chat_template\.jinja, and would replace it"):
        build(chats, out, tokenizer="gpt2", **options)
    assert build(chats, out, tokenizer=out / "tokenizer", seq_len=128, **options)["recipe"]["seq_len"] == 128


@pytest.mark.parametrize("store", ["disk", "bucket"])
def test_the_datasets_own_tokenizer_serves_and_resumes(corpus, tmp_path, bucket, monkeypatch, store):
    out = f"{bucket}/out" if store == "bucket" else str(tmp_path / "out")
    build(corpus, out, tokenizer="gpt2")
    options = {"tokenizer": f"{out}/tokenizer", "seq_len": 32, "shards": 3, "overwrite": True}
    with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="No space"):
        fail_to_create(patch, "train-000001.tar.gz")
        build(corpus, out, **options)
    build(corpus, out, **options)
    build(corpus, tmp_path / "whole", tokenizer="gpt2", seq_len=32, shards=3)
    assert digests(out) == digests(tmp_path / "whole") and wdsbuild.verify(out)["ok"]


@pytest.mark.parametrize("ending", ["train-000000.tar.gz", "train-000002.tar.gz", "README.md", "manifest.json"])
def test_on_a_disk_the_old_dataset_is_whole_until_the_new_one_is(corpus, tmp_path, out, monkeypatch, ending):
    build(corpus, out, tokenizer="gpt2", shards=5)
    before = snapshot(out)
    with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="No space"):
        fail_to_create(patch, ending)
        build(corpus, out, shards=3, overwrite=True)
    assert {name: data for name, data in snapshot(out).items() if not name.startswith(".")} == before
    assert wdsbuild.verify(out)["ok"]
    build(corpus, out, shards=3, overwrite=True)
    build(corpus, tmp_path / "whole", shards=3)
    assert snapshot(out) == snapshot(tmp_path / "whole") and not (out / "tokenizer").exists()


def test_the_old_command_gives_up_a_replacement_that_failed(corpus, out, monkeypatch):
    build(corpus, out)
    before = snapshot(out)
    with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="No space"):
        fail_to_create(patch, "manifest.json")
        build(corpus, out, seq_len=32, overwrite=True)
    build(corpus, out)
    assert snapshot(out) == before


def test_a_move_that_was_cut_short_is_finished_by_any_later_build(corpus, out, monkeypatch):
    build(corpus, out)
    replace = os.replace

    def failing(source, target):
        if target == str(out / "train-000001.tar.gz"):
            raise OSError(errno.EIO, "Input/output error")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="new output is complete"):
        patch.setattr(os, "replace", failing)
        build(corpus, out, shards=3, overwrite=True)
    assert not (out / "manifest.json").exists()
    with pytest.raises(wdsbuild.Error, match="finished build that differs"):
        build(corpus, out)
    assert wdsbuild.verify(out)["ok"] and len(manifest_of(out)["splits"]["train"]["shards"]) == 3


def test_reused_work_is_announced_and_fresh_starts_clean(tmp_path, out, monkeypatch, capsys):
    corpus = save(tmp_path / "a.jsonl", ["x" * 70_000, "old"])
    options = {"tokenizer": "none", "validation_frac": 0, "quiet": False}

    def interrupt():
        with monkeypatch.context() as patch, pytest.raises(wdsbuild.Error, match="No space"):
            fail_to_create(patch, "manifest.json")
            build(corpus, out, overwrite=True, **options)

    interrupt()
    assert "Reused" not in capsys.readouterr().err
    modified = corpus.stat().st_mtime_ns
    os.utime(save(corpus, ["x" * 70_000, "new"]), ns=(modified, modified))
    interrupt()
    assert "Reused the work of an earlier run on 2 records. To start clean, pass --fresh." in capsys.readouterr().err
    build(corpus, out, fresh=True, **options)
    assert rows(out, member="txt")[1] == "new" and "Reused" not in capsys.readouterr().err


EDITS = {
    "a note at the end": lambda card: card + b"\nCrawled in May.\n",
    "a licence in the head": lambda card: card.replace(b"tags:", b"license: mit\ntags:"),
    "a new title": lambda card: card.replace(b"# WebDataset shards", b"# Our corpus"),
}


@pytest.mark.parametrize("edit", [None, *EDITS])
def test_only_an_unedited_card_is_replaced(corpus, out, capsys, edit):
    build(corpus, out)
    card = out / "README.md"
    if edit:
        card.write_bytes(EDITS[edit](card.read_bytes()))
    before = card.read_bytes()
    build(corpus, out, prefix="new", overwrite=True)
    assert (card.read_bytes() == before) == bool(edit)
    assert 'path: "new-train-' in (capsys.readouterr().err if edit else card.read_text())


def test_load_dataset_reads_the_new_data_by_an_edited_card(tmp_path, out):
    datasets = pytest.importorskip("datasets")
    card = out / "README.md"
    for documents in (["old"], ["new"]):
        build(iter(documents), out, tokenizer="none", format="parquet", validation_frac=0, overwrite=True)
        card.write_text(card.read_text() + "A note.\n")
        assert list(datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))["train"]["text"]) == documents
    assert card.read_text().endswith("A note.\nA note.\n")
