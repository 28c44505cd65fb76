import pickle
import shutil
import subprocess
import sys

import fasttext
import pytest

from tests.hub import Repository, as_the_hub
from wdsbuild import Error
from wdsbuild.curate.clean.base import Pages
from wdsbuild.curate.clean.classifier import Classifier

TEXTS = ["the theorem\nhas a proof", "buy cheap\r\npills now", "", "unseen wörds", "theorem proof " * 50]

# In a process of its own: training leaves some weights uninitialized, which are zero only in fresh memory.
TRAIN = """
import fasttext
options = dict(dim=8, epoch=30, lr=1.0, wordNgrams=2, bucket=8000, thread=1, verbose=0)
models = {loss: fasttext.train_supervised("train.txt", loss=loss, **options) for loss in ("softmax", "hs")}
for loss, model in models.items():
    model.save_model(f"{loss}.bin")
models["softmax"].quantize(cutoff=300, qnorm=True)
models["softmax"].save_model("small.ftz")
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "train.txt").write_text("__label__hq the theorem has a proof\n__label__spam buy cheap pills now\n" * 50)
    subprocess.run([sys.executable, "-c", TRAIN], cwd=folder, check=True)
    return folder


def scores(classifier):
    return classifier(Pages(TEXTS)).attributes["score"]


@pytest.mark.parametrize("name", ["softmax.bin", "hs.bin", "small.ftz"])
def test_the_scores_are_the_librarys_own(models, name):
    model = fasttext.load_model(str(models / name))
    expected = [dict(zip(*model.predict(text.replace("\n", " "), k=2))).get("__label__hq", 0) for text in TEXTS]
    found = scores(Classifier.load(f"{models / name}:hq"))
    assert found == pytest.approx(expected, abs=2e-5)
    assert 0 <= min(found) <= found[1] < 0.2 and 0.8 < found[0] <= max(found) <= 1


def test_it_is_known_by_content_and_travels_without_its_model(models, tmp_path):
    copy = shutil.copy(models / "softmax.bin", tmp_path / "copy.bin")
    classifier = Classifier.load(f"{copy}:__label__hq")
    others = [Classifier.load(f"{models}/{given}") for given in ("softmax.bin:hq", "softmax.bin:spam", "hs.bin:hq")]
    assert [other.fingerprint == classifier.fingerprint for other in others] == [True, False, False]
    expected = scores(classifier)
    sent = pickle.dumps(classifier)
    assert len(sent) < 1000 and scores(pickle.loads(sent)) == expected
    shutil.copy(models / "hs.bin", copy)
    with pytest.raises(Error, match="not what the build began with"):
        scores(pickle.loads(sent))
    copy.unlink()
    with pytest.raises(Error, match="does not see"):
        scores(pickle.loads(sent))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("softmax.bin:good", "Its labels are: hq, spam"),
        ("softmax.bin", "takes MODEL:LABEL"),
        ("absent.bin:hq", "There is no classifier"),
        ("train.txt:hq", "no fastText model"),
        (":hq", "hs.bin, small.ftz, softmax.bin. Name one"),
    ],
)
def test_a_wrong_value_is_refused(models, given, message):
    with pytest.raises(Error, match=message):
        Classifier.load(f"{models}/{given}")


@pytest.mark.parametrize("name", ["softmax.bin", "small.ftz"])
def test_a_damaged_file_is_refused(models, tmp_path, name):
    data = (models / name).read_bytes()
    cut = [data[:size] for size in (*range(0, 400, 7), len(data) // 2, len(data) - 1)]
    overwritten = [data[:at] + b"\xff\xff\xff\x7f" + data[at + 4 :] for at in (4, 8, 32, 36, 64, 68, 72, 88)]
    for damaged in (*cut, *overwritten, data + b"\0"):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(Error, match="cannot be used"):
            Classifier.load(f"{tmp_path / name}:hq")


def test_a_model_on_the_hub(models, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    local = Classifier.load(f"{models}/small.ftz:hq")
    with as_the_hub(Repository, monkeypatch) as hub:
        hub.commits = [{"README.md": b"A model.", "model.ftz": (models / "small.ftz").read_bytes()}]
        for name in ("owner/name", "hf://owner/name", "hf://owner/name/model.ftz"):
            remote = Classifier.load(f"{name}:hq")
            assert remote.fingerprint == local.fingerprint
        shutil.rmtree(tmp_path / "cache")  # As on another node.
        assert scores(pickle.loads(pickle.dumps(remote))) == scores(local)
        with pytest.raises(Error, match="There is no classifier at owner/other"):
            Classifier.load("owner/other:hq")
