from collections import Counter
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wdsbuild.dataset.provenance.lookup import draws_of, sample_on_draw
from wdsbuild.pack import mixing
from wdsbuild.pack.packers import best_fit
from wdsbuild.pack.permutation import Permutation
from wdsbuild.pack.rounds import Rounds


@given(st.integers(1, 3000), st.integers(0, 2**40))
def test_a_permutation_is_a_bijection_with_an_inverse(size, seed):
    permutation = Permutation(size, seed)
    indices = np.arange(size)
    assert sorted(permutation(indices)) == indices.tolist()
    assert permutation.inverse(permutation(indices)).tolist() == indices.tolist()


def test_tiny_permutations_are_fair():
    orders = Counter(tuple(Permutation(3, seed)(np.arange(3))) for seed in range(600))
    assert len(orders) == 6 and min(orders.values()) > 70


def test_a_large_permutation_leaves_no_pattern():
    size = 10**12 // 2048
    indices = np.arange(100_000)
    places = Permutation(size, 0)(indices)
    pairs = [
        (places, indices),
        (places[1:], places[:-1]),
        *((places >> bit & 1, indices >> bit & 1) for bit in range(8)),
    ]
    assert max(abs(np.corrcoef(*pair)[0, 1]) for pair in pairs) < 4 / len(indices) ** 0.5
    assert np.bincount(places * 10 // size).min() > 9600


@given(st.lists(st.integers(0, 60), min_size=1, max_size=8).filter(any), st.data())
def test_any_range_of_an_interleaving_is_that_range_of_the_whole(counts, data):
    turns = sorted(
        (Fraction(2 * turn + 1, count), source, turn) for source, count in enumerate(counts) for turn in range(count)
    )
    start = data.draw(st.integers(0, len(turns)))
    stop = data.draw(st.integers(start, len(turns)))
    sources, ranges = mixing.interleave(counts, start, stop)
    assert sources.tolist() == [source for _, source, _ in turns[start:stop]]
    assert [list(own) for own in ranges] == [
        [turn for _, source, turn in turns[start:stop] if source == number] for number in range(len(counts))
    ]


@given(st.integers(0, 10**10), st.lists(st.fractions(Fraction(1, 100), 100), min_size=1, max_size=9))
def test_quotas_are_within_one_sample(total, shares):
    quotas = mixing.quotas(total, shares)
    assert sum(quotas) == total
    assert all(abs(quota - total * share / sum(shares)) < 1 for quota, share in zip(quotas, shares))


def test_best_fit_pads_little_and_cuts_no_document_that_fits():
    lengths = np.random.default_rng(0).lognormal(6.8, 1, 10_000).astype(np.int64) + 1
    placed = best_fit(lengths, 2048)
    assert placed.length.sum() == lengths.sum() > 0.999 * placed.samples * 2048
    assert np.bincount(placed.sample, placed.length).max() == 2048
    assert len(placed.length) == (-(-lengths // 2048)).sum()


@given(st.integers(1, 60), st.integers(0, 200))
def test_the_draws_of_a_sample_are_those_that_give_it(available, quota):
    indexes, draws = draws_of(available, quota, np.arange(available))
    assert sorted(draws.tolist()) == list(range(quota))
    assert [sample_on_draw(available, quota, draw) for draw in draws.tolist()] == indexes.tolist()


def test_draws_are_found_where_int64_would_overflow():
    available, quota, draw = 5 * 10**10, 10**10 + 7, 9_876_543_210
    sample = sample_on_draw(available, quota, draw)
    assert [own.tolist() for own in draws_of(available, quota, np.array([sample, sample + 1]))] == [[0], [draw]]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=40), st.integers(2, 5))
def test_each_use_has_one_round_and_no_lap_has_a_document_twice(counts, lap_rounds):
    uses, indexes = np.array(counts), np.arange(len(counts))
    rounds = Rounds(max(counts), lap_rounds, len(counts))
    has = np.array([rounds.has(number, indexes, uses) for number in range(rounds.count)])
    for index, count in enumerate(counts):
        own = np.flatnonzero(has[:, index])
        assert own.tolist() == rounds.of_use(np.arange(count), indexes[index], uses[index]).tolist()
        assert (np.diff(own) >= lap_rounds).all()
