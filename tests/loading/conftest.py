import shutil

import pytest

from tests.corpora import cut_as_before
from tests.loading.common import build, numbered, texts_of


@pytest.fixture(scope="session")
def counted(tmp_path_factory):
    """1,003 samples that spell their numbers, in three shards."""
    return numbered(tmp_path_factory.mktemp("counted") / "shards", 1003, shards=3)


@pytest.fixture(scope="session")
def prose(tmp_path_factory):
    """About 2,000 samples of 64 tokens in four shards, and a validation split."""
    out = tmp_path_factory.mktemp("prose") / "shards"
    with cut_as_before():  # Tests count the bytes fetched, and each shard adds to the manifest.
        return build(out, texts_of(2700), seq_len=64, shards=4, validation_frac=0.1)


@pytest.fixture
def copy(counted, tmp_path):
    """A copy of `counted` that a test may damage."""
    return shutil.copytree(counted, tmp_path / "copy")
