"""What happens around a reader: its process forks, or its dataset is replaced."""

import multiprocessing

import pytest

import wdsbuild
from tests.corpora import build, texts
from wdsbuild.errors import DamagedError


def remaining(batches):
    return [batch["input_ids"].tolist() for batch in batches]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [None, 1])
def test_a_pass_goes_on_in_a_forked_child_and_in_its_parent(tmp_path, workers):
    build(texts(400), tmp_path, seq_len=8)

    def loader():
        if workers is None:
            return wdsbuild.Loader(tmp_path, batch_size=64)
        return wdsbuild.torch.loader(tmp_path, batch_size=64, num_workers=workers)

    expected = remaining(loader())[1:]
    batches = iter(loader())
    next(batches)

    def go_on():
        assert remaining(batches) == expected

    child = multiprocessing.get_context("fork").Process(target=go_on)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    go_on()


READERS = {
    "Dataset": wdsbuild.Dataset,
    "Loader": wdsbuild.Loader,
    "webdataset": lambda folder: wdsbuild.webdataset(folder, decode=False),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("change", [{"seq_len": 32}, {"compression": "none"}], ids=str)
def test_a_replaced_dataset_is_not_called_damaged(tmp_path, reader, change):
    build(texts(100), tmp_path)
    opened = READERS[reader](tmp_path)
    build(texts(100), tmp_path, overwrite=True, **change)
    with pytest.raises(DamagedError, match="was replaced by another build") as caught:
        list(opened)
    assert "is damaged" not in str(caught.value)
    assert list(READERS[reader](tmp_path))
