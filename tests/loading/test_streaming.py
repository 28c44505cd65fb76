import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import wdsbuild
from tests.loading.common import build, numbers_in, stored, texts_of
from wdsbuild.errors import InputError, UsageError

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

NUMBERS = [f"{number:07d}" for number in range(210)]


def write_files(folder, texts, files):
    folder.mkdir()
    for number, part in enumerate(np.array_split(texts, files)):
        (folder / f"{number}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in part))
    return folder


def numbered(inputs, **options):
    """Each of NUMBERS is one context."""
    return wdsbuild.stream(inputs, "bytes", 8, **options)


def through_workers(stream, workers, **options):
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(stream, batch_size=16, num_workers=workers, **options)
    return [number for batch in loader for number in numbers_in(batch)]


@pytest.mark.parametrize("options", [{}, {"min_chars": 50}, {"limit": 77}, {"bos": "^", "eos": "$"}], ids=str)
def test_contexts_are_those_of_a_build(tmp_path, options):
    files = write_files(tmp_path / "in", texts_of(200), 3)
    contexts = list(wdsbuild.stream(files, tokenizer="bytes", seq_len=16, **options))
    assert [context.tolist() for context in contexts] == stored(build(tmp_path / "out", files, **options))
    assert contexts[0].dtype == np.int64


def test_pairs_are_cut_from_contexts_that_are_one_longer():
    texts, tokenizer = texts_of(20), wdsbuild.Tokenizer("bytes")
    pairs = list(wdsbuild.stream(iter(texts), tokenizer, 16, shift=True))
    longer = [context.tolist() for context in wdsbuild.stream(iter(texts), tokenizer, 17)]
    assert [(ids.tolist(), labels.tolist()) for ids, labels in pairs] == [(row[:-1], row[1:]) for row in longer]
    assert not np.shares_memory(*pairs[0])


def test_the_shuffle_is_seeded_and_loses_nothing():
    stream = numbered(iter(NUMBERS), shuffle_buffer=50)
    first = numbers_in(stream)
    assert sorted(first) == list(range(210)) != first
    assert all(number <= place + 50 for place, number in enumerate(first))
    assert numbers_in(pickle.loads(pickle.dumps(stream))) == first
    assert numbers_in(numbered(iter(NUMBERS), shuffle_buffer=50, seed=1)) != first
    stream.set_epoch(1)
    assert numbers_in(stream) != first


@pytest.mark.parametrize(("files", "limit"), [(1, None), (2, None), (7, None), (7, 100)])
def test_ranks_and_their_workers_get_each_document_once(tmp_path, files, limit):
    folder = write_files(tmp_path / "in", NUMBERS, files)
    streams = [numbered(folder, rank=rank, world_size=3, limit=limit) for rank in range(3)]
    shares = [through_workers(stream, workers) for stream, workers in zip(streams, (0, 2, 3))]
    assert min(map(len, shares)) >= 30
    assert sorted(number for share in shares for number in share) == list(range(limit or 210))


def test_a_rank_opens_only_its_files(tmp_path):
    folder = write_files(tmp_path / "in", NUMBERS, 2)
    (folder / "0.jsonl").write_text("{broken")
    assert numbers_in(numbered(folder, rank=1, world_size=2)) == list(range(105, 210))


def test_a_streamed_hugging_face_dataset_is_not_shared_out_twice():
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_dict({"body": NUMBERS}).to_iterable_dataset(num_shards=4)
    streams = [numbered(dataset, text_key="body", rank=rank, world_size=2) for rank in range(2)]
    assert sorted(through_workers(streams[0], 2) + through_workers(streams[1], 2)) == list(range(210))


def test_workers_share_an_iterator_over_a_list():
    assert sorted(through_workers(numbered(iter(NUMBERS)), 2)) == list(range(210))


def test_a_generator_is_read_once_and_by_no_worker():
    stream = numbered(text for text in NUMBERS)
    with pytest.raises(UsageError, match="cannot share a generator"):
        pickle.dumps(stream)
    with pytest.raises(UsageError, match="cannot share a generator"):
        through_workers(stream, 1, multiprocessing_context="fork")
    assert numbers_in(stream) == list(range(210))
    with pytest.raises(InputError, match="only once"):
        list(stream)


def test_torch_may_be_imported_later():
    pytest.importorskip("torch")
    code = (
        "import sys, wdsbuild; stream = wdsbuild.stream(iter(['a', 'b']), 'bytes', 2); list(stream);"
        "assert 'torch' not in sys.modules; import torch;"
        "print([batch.tolist() for batch in torch.utils.data.DataLoader(stream, batch_size=2)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[[[97, 256], [98, 256]]]\n"


def test_bad_records_stop_it_or_are_reported(tmp_path):
    file = tmp_path / "a.jsonl"
    file.write_text('{"text": "0000001"}\n{broken\n{"text": "0000002"}\n')
    with pytest.raises(InputError, match="line 2"):
        list(numbered(file))
    with pytest.warns(UserWarning, match="skipped 1 bad record.*line 2"):
        assert numbers_in(numbered(file, on_error="skip")) == [1, 2]
    with pytest.raises(InputError, match=r"no documents .* 210 too_short"):
        list(numbered(iter(NUMBERS), min_chars=8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_len": 0}, "seq_len takes"),
        ({"shuffle_buffer": -1}, "shuffle_buffer takes"),
        ({"min_char": 3}, "Did you mean min_chars"),
        ({"limit": "train=3"}, "no splits"),
        ({"tokenizer": "none"}, "needs a tokenizer"),
        ({"tokenizer": wdsbuild.Tokenizer("bytes"), "eos": "$"}, "its own eos"),
    ],
)
def test_wrong_arguments_are_explained(options, message):
    with pytest.raises(UsageError, match=message):
        wdsbuild.stream(iter(NUMBERS), **{"tokenizer": "bytes"} | options)
