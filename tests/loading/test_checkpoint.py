"""A loader's state through torch.distributed.checkpoint."""

from itertools import islice

import pytest

import wdsbuild
from tests.loading.common import numbered, on_two_ranks, rows_of

checkpoint = pytest.importorskip("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

SAVE = """
import sys
from itertools import islice
import torch.distributed as distributed, torch.distributed.checkpoint as checkpoint
import wdsbuild

distributed.init_process_group("gloo")
loader = wdsbuild.torch.loader(sys.argv[1], batch_size=4)
list(islice(loader, 9))
checkpoint.save({"loader": loader}, checkpoint_id=sys.argv[2])
distributed.destroy_process_group()
print("null")
"""


def test_two_ranks_save_and_one_resumes(counted, tmp_path):
    on_two_ranks(SAVE, counted, tmp_path / "saved")
    loader = wdsbuild.Loader(counted)
    checkpoint.load({"loader": loader}, checkpoint_id=tmp_path / "saved")
    assert rows_of(loader) == rows_of(wdsbuild.Loader(counted))[72:]


@pytest.mark.parametrize(("before", "after"), [("a", "a"), ("a", "ab"), ("abc", "ab"), ("ab", "b")])
def test_a_run_that_has_changed_resumes_whole(tmp_path, before, after):
    folders = {name: numbered(tmp_path / name, size) for name, size in zip("abc", (90, 70, 50))}

    def opened(names, batch_size):
        url = {folders[name]: weight for weight, name in enumerate(names, 1)} if names[1:] else folders[names]
        return wdsbuild.Loader(url, batch_size=batch_size, fields="source")

    first, changed, resumed = opened(before, 4), opened(after, 6), opened(after, 6)
    list(islice(first, 5))
    changed.load_state_dict(first.state_dict(), strict=False)
    next(iter(changed))
    checkpoint.save({"loader": changed}, checkpoint_id=tmp_path / "saved")
    checkpoint.load({"loader": resumed}, checkpoint_id=tmp_path / "saved")
    assert resumed.state_dict() == changed.state_dict()
    assert rows_of(resumed) == rows_of(changed) != []
