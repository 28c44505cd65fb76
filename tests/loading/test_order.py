import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wdsbuild.loading.phase import Phase, SamplerConfig
from wdsbuild.loading.sampler import BatchSampler, DatasetShape

shard_sizes = st.lists(st.integers(1, 150), min_size=1, max_size=6)
block_sizes = st.sampled_from([1, 2, 5, 32])
seeds = st.none() | st.integers(0, 9)


def sampler_of(shards, block, slots, pad_last=False, seed=0, epoch=0, step=0):
    config = SamplerConfig(slots, pad_last, is_mixture=False, weights={"one": 1}, sizes={"one": sum(shards)})
    return BatchSampler(Phase.first(config), epoch, step, {"one": DatasetShape("one", np.array(shards), block)}, seed)


def epoch_of(shards, block, slots, pad_last=False, seed=0, epoch=0, lanes=None):
    """Sample numbers by step and lane, with -1 for fillers."""
    sampler = sampler_of(shards, block, slots, pad_last, seed, epoch)
    lanes = np.arange(slots) if lanes is None else lanes
    steps = [row for window in sampler.windows(lanes) for row in window.samples]
    for step, row in zip(sampler.steps, steps, strict=True):
        row[sampler.filled(step, lanes) :] = -1
    return np.array(steps, np.int64).reshape(-1, len(lanes))


@settings(max_examples=80)
@given(shard_sizes, block_sizes, st.integers(1, 40), seeds)
def test_a_padded_epoch_holds_every_sample_once_and_dropping_leaves_out_its_partial_step(shards, block, slots, seed):
    total = sum(shards)
    padded = epoch_of(shards, block, slots, True, seed)
    assert sorted(padded.flat[:total]) == list(range(total))
    assert padded.flat[total:].tolist() == [-1] * (-total % slots)
    assert np.array_equal(epoch_of(shards, block, slots, False, seed), padded[: total // slots])
    if seed is None:
        assert padded.flat[:total].tolist() == list(range(total))


@given(shard_sizes, block_sizes, st.integers(1, 5), st.integers(1, 6), st.booleans(), seeds)
def test_ranks_share_out_the_same_steps(shards, block, batch, ranks, pad_last, seed):
    slots = batch * ranks
    parts = [epoch_of(shards, block, slots, pad_last, seed, lanes=lanes) for lanes in np.split(np.arange(slots), ranks)]
    assert np.array_equal(np.hstack(parts), epoch_of(shards, block, slots, pad_last, seed))


@settings(max_examples=80)
@given(shard_sizes, block_sizes, st.integers(1, 5), st.integers(1, 4), st.booleans(), seeds)
def test_a_block_that_was_let_go_is_not_needed_again(shards, block, batch, ranks, pad_last, seed):
    block_of = [(number, row // block) for number, size in enumerate(shards) for row in range(size)]
    for lanes in np.split(np.arange(batch * ranks), ranks):
        kept, read = {}, []
        for window in sampler_of(shards, block, batch * ranks, pad_last, seed).windows(lanes):
            for sample, draw in zip(window.samples.flat, window.needed_until.flat):
                read += {block_of[sample]} - kept.keys()
                kept[block_of[sample]] = max(draw, kept.get(block_of[sample], 0))
            kept = {number: draw for number, draw in kept.items() if draw > window.next_draws[0]}
            assert sum(shards) <= 256 or len(kept) <= 3 * batch * ranks
        assert len(read) == len(set(read))


def test_seed_and_epoch_each_change_the_order():
    orders = [epoch_of([500, 500], 32, 8, seed=seed, epoch=epoch) for seed in (0, 1) for epoch in (0, 1)]
    for index, order in enumerate(orders):
        assert all((order == other).mean() < 0.05 for other in orders[:index])


def test_other_samples_are_left_out_in_each_epoch():
    for shards in ([19], [32, 32, 3]):
        total, epochs = sum(shards), 120
        seen = np.bincount(np.concatenate([epoch_of(shards, 32, 8, epoch=epoch).ravel() for epoch in range(epochs)]))
        assert len(seen) == total
        assert (seen < epochs).mean() > 0.9
        assert (epochs - seen).max() < 3 * epochs * (total % 8) / total


def test_the_shuffle_reaches_across_the_dataset_and_into_blocks():
    steps = epoch_of([2500] * 8, 32, 16)
    assert abs(np.corrcoef(np.arange(steps.size), steps.ravel())[0, 1]) < 0.15
    assert len(np.unique(steps[:64] // 2500)) == 8
    assert (np.diff(steps, axis=0) == 1).mean() < 0.03


def test_a_trillion_samples_need_no_table():
    sampler = sampler_of([10**9 + 1] * 1000, 32, 1024, step=64 * 10**7)
    assert len(set(next(sampler.windows(np.arange(8))).samples.flat)) == 8 * 64


def test_the_order_is_the_one_that_saved_states_mean():
    assert epoch_of([100, 70], 32, 4, seed=1, epoch=2)[[0, 20, 41]].tolist() == [
        [115, 69, 53, 148],
        [2, 70, 55, 169],
        [1, 123, 44, 158],
    ]
