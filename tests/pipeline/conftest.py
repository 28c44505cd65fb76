import pytest

from tests import corpora
from wdsbuild.store import work_units


@pytest.fixture
def small_units(monkeypatch):
    """Every file becomes a group and a unit of its own, so that small corpora have many seams."""
    monkeypatch.setattr(work_units, "UNIT_BYTES", 4)


@pytest.fixture
def documents():
    return corpora.texts(300)


@pytest.fixture
def corpus(tmp_path, documents):
    return corpora.save_parts(tmp_path / "corpus", documents, 5)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def large_corpus(tmp_path_factory):
    """About 50 MB in one file: several real blocks, and long enough to be killed in the middle of."""
    return corpora.save(tmp_path_factory.mktemp("large") / "large.jsonl.zst", corpora.texts(6000, words=900))
