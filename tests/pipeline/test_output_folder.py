"""The output folder never mixes old and new, and touches nothing outside itself."""

import itertools
import json
import os
import sys

import pytest

import wdsbuild
from tests.corpora import build, run, save, save_parts, texts
from tests.pipeline.test_safety import fail_commit
from wdsbuild import storage
from wdsbuild.errors import StorageError
from wdsbuild.fingerprints import fingerprint_of
from wdsbuild.pipeline import identity
from wdsbuild.store import manifest as store_manifest


def tokenize(inputs, out, **options):
    return wdsbuild.tokenize(inputs, out, **{"tokenizer": "bytes", "workers": 1, "quiet": True} | options)


def texts_in(store, out):
    build(store, out, pack="none", validation_frac=0, overwrite=True)
    dataset = wdsbuild.Dataset(out)
    return [bytes(dataset[number]["input_ids"][:-1].tolist()).decode() for number in range(len(dataset))]


@pytest.fixture
def hidden_change(tmp_path, monkeypatch, small_units):
    """A corpus, and a function that changes its text in a way that no fingerprint shows."""
    monkeypatch.setattr(identity, "_file_claim", lambda file: (storage.basename(file.url), 1, "stamp"))
    save_parts(tmp_path / "in", texts(12, seed=1), 3)
    return tmp_path / "in", lambda seed: save_parts(tmp_path / "in", texts(12, seed), 3)


def test_an_interrupted_fresh_store_is_the_old_one_or_the_new_one(hidden_change, tmp_path, monkeypatch):
    corpus, change = hidden_change
    for commit in itertools.count():
        store = tmp_path / f"store{commit}"
        tokenize(change(1), store)
        change(2)
        with monkeypatch.context() as patch:
            fail_commit(patch, commit)
            try:
                tokenize(corpus, store, fresh=True)
                break
            except StorageError:
                pass
        tokenize(corpus, store)
        assert wdsbuild.verify(store)["ok"] and texts_in(store, tmp_path / "out") in (texts(12, 1), texts(12, 2))
        assert not list(store.glob(".*"))
    assert commit > 10 and texts_in(store, tmp_path / "out") == texts(12, 2)


def test_a_fresh_store_in_a_bucket_keeps_the_old_one_until_it_is_complete(hidden_change, bucket, out, monkeypatch):
    corpus, change = hidden_change
    store = f"{bucket}/store"
    tokenize(corpus, store)
    change(2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wdsbuild.pipeline.make_store.StoreManifest", lambda **_: 1 / 0)
        tokenize(corpus, store, fresh=True)
    assert texts_in(store, out) == texts(12, 1)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        move = storage.move
        patch.setattr(storage, "move", lambda url, target: 1 / 0 if url.endswith(".bin") else move(url, target))
        tokenize(corpus, store, fresh=True)
    tokenize(corpus, store)
    assert texts_in(store, out) == texts(12, 2) and ".wdsbuild-new" not in storage.children(store)


def test_an_unfinished_fresh_store_resumes_with_new_sections_alone(hidden_change, tmp_path, monkeypatch):
    corpus, change = hidden_change
    store = tmp_path / "store"
    tokenize(corpus, store)
    (store / "manifest.json").unlink()
    change(2)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        fail_commit(patch, 1)
        tokenize(corpus, store, fresh=True)
    tokenize(corpus, store)
    assert texts_in(store, tmp_path / "out") == texts(12, 2)


def test_a_store_is_not_mended_with_other_text(hidden_change, tmp_path):
    corpus, change = hidden_change
    store = tmp_path / "store"
    tokenize(corpus, store)
    next(store.glob("sections/*")).unlink()
    change(2)
    for _ in range(2):
        with pytest.raises(wdsbuild.Error, match=r"cannot be mended.*--fresh"):
            tokenize(corpus, store)
    tokenize(corpus, store, fresh=True)
    assert texts_in(store, tmp_path / "out") == texts(12, 2)


def test_a_finished_store_heeds_the_engine(corpus, out):
    options = {"tokenizer": "gpt2", "limit": 5}
    tokenize(corpus, out, engine="gigatoken", **options)
    with pytest.raises(wdsbuild.Error, match=r"the engine was gigatoken.*--overwrite"):
        tokenize(corpus, out, engine="tokenizers", **options)
    replaced = tokenize(corpus, out, engine="tokenizers", overwrite=True, **options)
    assert replaced["tokenizer"]["engine"].startswith("tokenizers")


def test_another_release_reuses_no_work(corpus, out, monkeypatch, capsys):
    tokenize(corpus, out)
    tokenize(corpus, out, overwrite=True, quiet=False)
    assert "Reused the work" in capsys.readouterr().err and wdsbuild.__version__ != "1.0.0"
    monkeypatch.setattr(identity, "__version__", "99.0")
    tokenize(corpus, out, overwrite=True, quiet=False)
    assert "Reused the work" not in capsys.readouterr().err


@pytest.mark.parametrize("place", ["wdsbuild_rules.py", "my-packages/rules.py"])
def test_a_users_module_counts_whatever_its_name(tmp_path, monkeypatch, place):
    file = tmp_path / place
    file.parent.mkdir(exist_ok=True)
    file.write_text("LEAST = 1\n")
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.delitem(sys.modules, file.stem, raising=False)
    rules = __import__(file.stem)
    before = fingerprint_of(lambda record: rules.LEAST)
    rules.LEAST = 2
    assert fingerprint_of(lambda record: rules.LEAST) != before


@pytest.fixture
def victim(tmp_path):
    return save(tmp_path / "victim/precious.jsonl", ["Keep me."])


@pytest.fixture(params=["build", "tokenize"])
def again(request, corpus, out):
    """Makes a dataset or a store, and returns a function that runs the command again."""

    def again(*flags):
        return run(request.param, corpus, "--out", out, "--tokenizer", "bytes", "--workers", 1, *flags)

    (build if request.param == "build" else tokenize)(
        corpus, out, **{"seq_len": 2048} if request.param == "build" else {}
    )
    return again


def assert_refused(result, named):
    assert result.returncode == 1 and named in result.stderr and "Traceback" not in result.stderr


def test_a_claim_that_names_other_places_or_is_malformed_is_refused(again, out, victim):
    claim = json.loads((out / "build.json").read_text())
    names = ["../victim", str(victim.parent), "tokenizer/../../victim", ""]
    edits = [{key: [name]} for key, name in zip(["side_files", "folders"] * 2, names)] + [{"side_patterns": ["("]}]
    for content in ["", *(json.dumps(claim | edit) for edit in edits)]:
        (out / "build.json").write_text(content)
        assert_refused(again("--overwrite"), "build.json")
        assert victim.exists()


def test_a_staged_list_that_names_other_places_or_is_malformed_is_refused(again, out, victim):
    save(out / ".wdsbuild-new/manifest.json", [])
    manifest = (out / "manifest.json").read_bytes()
    for content in ('["../victim"]', json.dumps([str(victim)]), "", "{}"):
        (out / ".wdsbuild-new/.obsolete.json").write_text(content)
        assert_refused(again(), ".obsolete.json is damaged")
        assert victim.exists() and (out / "manifest.json").read_bytes() == manifest


def test_a_staged_list_removes_only_what_the_claim_has(again, out):
    mine = save(out / "notes/mine.jsonl", ["Keep me."])
    (out / ".wdsbuild-new").mkdir()
    (out / "manifest.json").rename(out / ".wdsbuild-new/manifest.json")
    (out / ".wdsbuild-new/.obsolete.json").write_text('["notes", "notes/mine.jsonl"]')
    assert again().returncode == 0 and mine.exists()


@pytest.mark.parametrize("link", ["tokenizer", ".wdsbuild-new"])
def test_a_link_out_of_the_folder_is_refused(again, out, victim, link):
    os.symlink(victim.parent, out / link)
    assert_refused(again("--overwrite"), "is a link to")
    assert victim.exists()


def test_a_store_cannot_name_a_tokenizer_file_elsewhere(corpus, tmp_path, out):
    store = tmp_path / "store"
    tokenize(corpus, store)
    manifest = store_manifest.load(str(store))
    manifest.tokenizer.files["../../victim"] = "0" * 64
    (store / "manifest.json").write_bytes(store_manifest.encode(manifest))
    with pytest.raises(wdsbuild.Error, match=r"is damaged.*victim"):
        build(store, out, tokenizer=None)


def test_a_killed_build_with_a_transform_starts_again(corpus, out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wdsbuild.pipeline.build.plan_build", lambda *_: 1 / 0)
        patch.setattr("wdsbuild.dataset.output.OutputFolder.tidy_after", lambda *_: None)
        build(corpus, out, transform=dict)
    assert (out / "build.json").exists() and build(corpus, out, transform=dict)["ledger"]["documents"]["kept"] == 300
