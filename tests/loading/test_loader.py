import json
import os
import subprocess
import sys
import threading
from functools import cache
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests.loading.common import flip_a_bit, numbered, numbers_in, rows_of, shard_paths
from wdsbuild.errors import DamagedError, UsageError


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    @cache
    def make(samples, shards):
        return numbered(tmp_path_factory.mktemp("sized") / "shards", samples, shards=min(shards, samples))

    return make


def steps_of(batches):
    return [numbers_in(batch["input_ids"]) for batch in batches]


def joint_steps(loaders):
    """The global batches of one pass. Ranks of unequal length fail here."""
    return [[number for part in parts for number in part] for parts in zip(*map(steps_of, loaders), strict=True)]


def job(folder, slots, world_size, **options):
    size = slots // world_size
    return [
        wdsbuild.Loader(folder, batch_size=size, rank=r, world_size=world_size, **options) for r in range(world_size)
    ]


shapes = st.tuples(st.sampled_from([12, 33, 131, 900]), st.sampled_from([1, 2, 7]))
worlds = st.sampled_from([1, 2, 3, 6])


@given(shapes, st.sampled_from([6, 12]), worlds, worlds, st.booleans(), st.integers(0, 5), st.floats(0, 1))
def test_any_number_of_ranks_resumes_any_other_exactly(sized, shape, slots, before, after, shuffle, seed, share):
    folder, options = sized(*shape), {"shuffle": shuffle, "seed": seed}
    [alone] = job(folder, slots, 1, **options)
    first, second = steps_of(alone), steps_of(alone)
    assert len(first) == len(alone) == shape[0] // slots
    assert len(set(np.ravel(first))) == len(first) * slots

    stop, old = round(share * len(first)), job(folder, slots, before, **options)
    assert joint_steps(islice(loader, stop) for loader in old) == first[:stop]
    [state] = {json.dumps(loader.state_dict()) for loader in old}
    new = job(folder, slots, after, **options)
    for loader in new:
        loader.load_state_dict(json.loads(state))
    assert joint_steps(new) == first[stop:]
    assert joint_steps(new) == second


@given(shapes, st.sampled_from([6, 18, 48]), worlds, st.booleans())
def test_pad_last_counts_every_sample_once(sized, shape, slots, world_size, shuffle):
    seen = []
    for loader in job(sized(*shape), slots, world_size, shuffle=shuffle, pad_last=True):
        batches = list(loader)
        assert len(batches) == len(loader) == -(-shape[0] // slots)
        seen += [number for batch in batches for number in numbers_in(batch["input_ids"][batch["sample_mask"]])]
    assert sorted(seen) == list(range(shape[0]))


def test_without_shuffling_samples_come_in_their_order(counted):
    assert joint_steps(job(counted, 10, 2, shuffle=False)) == np.arange(1000).reshape(100, 10).tolist()


def test_each_pass_is_a_new_epoch_that_set_epoch_finds_again(counted):
    loader = wdsbuild.Loader(counted)
    first, second = steps_of(loader), steps_of(loader)
    assert loader.epoch == 2
    assert first != second
    loader.set_epoch(1)
    assert steps_of(islice(loader, 5)) == second[:5]
    assert steps_of(islice(loader, 5)) == second[5:10]
    loader.set_epoch(1)
    assert steps_of(loader) == second


def test_taking_exactly_len_batches_ends_the_epoch(counted):
    loader, reference = wdsbuild.Loader(counted), wdsbuild.Loader(counted)
    for _ in range(2):
        assert steps_of(islice(loader, len(loader))) == steps_of(reference)


def test_a_state_from_the_last_batch_resumes_with_an_empty_pass(counted):
    loader, resumed = wdsbuild.Loader(counted), wdsbuild.Loader(counted)
    states = [loader.state_dict() for _ in loader]
    assert [state["step"] for state in states] == list(range(1, 126))
    resumed.load_state_dict(states[-1])
    resumed.set_epoch(0)
    assert list(resumed) == []
    assert resumed.state_dict() == loader.state_dict()


def test_a_pass_that_was_overtaken_says_so(counted):
    loader = wdsbuild.Loader(counted)
    batches = iter(loader)
    next(batches)
    loader.set_epoch(3)
    with pytest.raises(UsageError, match="out of date"):
        next(batches)


def test_a_moved_or_uncompressed_copy_resumes(counted, copy, tmp_path):
    loader = wdsbuild.Loader(counted)
    list(islice(loader, 70))
    state, rest = loader.state_dict(), rows_of(loader)
    for folder in (copy, numbered(tmp_path / "plain", 1003, shards=3, compression="none")):
        resumed = wdsbuild.Loader(folder)
        resumed.load_state_dict(state)
        assert rows_of(resumed) == rest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "same seed"),
        ({"shuffle": False}, "same shuffle"),
        ({"global_batch_size": 16}, "state is damaged"),
        ({"order_version": 0}, "version of wdsbuild"),
        ({"step": 126}, "has no step 126"),
        ({"step": -1}, "step takes a whole number"),
        ({"epoch": None}, "epoch takes a whole number"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(counted, change, message):
    loader = wdsbuild.Loader(counted)
    with pytest.raises(UsageError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_state_of_something_else_is_refused(counted, prose):
    loader = wdsbuild.Loader(prose)
    for other in (wdsbuild.Loader(counted), wdsbuild.Loader(prose, "validation")):
        with pytest.raises(UsageError, match="another dataset or split"):
            loader.load_state_dict(other.state_dict())
    for junk in (None, {}, "state.json"):
        with pytest.raises(UsageError, match="no state of a Loader"):
            loader.load_state_dict(junk)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "test"}, "no split 'test'. Its splits are: train"),
        ({"batch_size": 0}, "batch_size takes"),
        ({"batch_size": 502, "rank": 0, "world_size": 2}, "1,004 samples .* only 1,003.* pad_last"),
        ({"rank": 2, "world_size": 2}, "rank goes from 0 to 1"),
        ({"seed": 0.5}, "seed takes"),
        ({"shuffle": "no"}, "shuffle takes"),
        ({"fields": ["label"]}, "fields takes .* not 'label'"),
        ({"retry_seconds": -1}, "retry_seconds takes"),
        ({"cache_size": "big"}, "cache_size takes"),
        ({"cache_dir": "s3://bucket/cache"}, "local folder"),
        ({"tokenizer": 3}, "tokenizer takes"),
    ],
)
def test_wrong_arguments_are_explained(counted, options, message):
    with pytest.raises(UsageError, match=message):
        wdsbuild.Loader(counted, **options)


def test_an_unfinished_build_says_so(copy):
    (copy / "manifest.json").unlink()
    (copy / "build.json").write_text("{}")
    with pytest.raises(wdsbuild.Error, match="unfinished"):
        wdsbuild.Loader(copy)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_flipped_bit_names_its_shard(copy, share):
    shard = shard_paths(copy)[1]
    flip_a_bit(shard, share)
    with pytest.raises(DamagedError, match=shard.name):
        list(wdsbuild.Loader(copy, pad_last=True))


def test_after_an_error_the_next_pass_loses_nothing(counted, copy):
    shard, loader, seen = shard_paths(copy)[2], wdsbuild.Loader(copy, shuffle=False), []
    shard.rename(copy / "away")
    with pytest.raises(wdsbuild.Error, match=shard.name):
        seen.extend(loader)
    (copy / "away").rename(shard)
    assert seen
    assert numbers_in(rows_of([*seen, *loader])) == list(range(1000))


def test_an_abandoned_pass_stops_its_thread(counted):
    before = set(threading.enumerate())
    batches = iter(wdsbuild.Loader(counted, batch_size=1))
    next(batches)
    [thread] = set(threading.enumerate()) - before
    del batches
    thread.join(30)
    assert not thread.is_alive()


def test_loading_needs_no_framework_and_an_open_pass_lets_python_exit(counted):
    code = (
        "import sys, wdsbuild; batches = iter(wdsbuild.Loader(sys.argv[1])); next(batches);"
        "print(sorted({'torch', 'jax', 'webdataset', 'tokenizers', 'pyarrow', 'wdsbuild.pipeline'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, os.fspath(counted)], text=True) == "[]\n"
