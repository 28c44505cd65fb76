from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wdsbuild.loading.phase import MixtureSchedule

weights = st.lists(st.floats(0.01, 1) | st.floats(1e-12, 1e6), min_size=1, max_size=40)


@settings(max_examples=100)
@given(weights, st.sampled_from([0, 10**6, 10**18]))
def test_counts_rise_add_up_and_stay_near_their_shares(weights, start):
    totals = range(start, start + 100)
    counts = MixtureSchedule(weights, [0] * len(weights)).counts(totals)
    assert counts.sum(axis=0).tolist() == list(totals)
    assert (np.diff(counts) >= 0).all()
    whole = sum(map(Fraction, weights))
    errors = [
        abs(n * Fraction(weight) / whole - count)
        for weight, own in zip(weights, counts)
        for n, count in zip(totals, own)
    ]
    assert max(errors) <= (1 if len(weights) <= 3 else 1.7)


def test_debts_are_made_up_for_without_a_count_going_down():
    counts = MixtureSchedule([0.5, 0.25, 0.25], [-3, 4, -1]).counts(range(41))
    assert counts[:, 0].tolist() == [0, 0, 0] and (np.diff(counts) >= 0).all()
    assert counts[:, 40].tolist() == [17, 14, 9]
