import numpy as np
import pytest

from wdsbuild.loading.collate import infer_segments

B, E = 1, 2


@pytest.mark.parametrize(
    ("ids", "bos", "eos", "expected"),
    [
        ([7, E, 7, 7, E], None, E, [1, 1, 2, 2, 2]),
        ([7, B, 7, B, 7], B, None, [1, 2, 2, 3, 3]),
        ([B, 7, E, B, 7], B, E, [1, 1, 1, 2, 2]),
        ([7, E, 7, B, 7], B, E, [1, 1, 1, 1, 1]),
        ([E, 7, E, E, 7], E, E, [1, 1, 1, 2, 2]),
        ([7, E, B, 7, 7], None, None, [1, 1, 1, 1, 1]),
    ],
    ids=["eos", "bos", "both", "lone marks in a text", "one token for both", "no marks"],
)
def test_a_document_starts_where_all_its_marks_are(ids, bos, eos, expected):
    assert infer_segments(np.array(ids), bos, eos).tolist() == expected
    assert infer_segments(np.array([ids, ids]), bos, eos).tolist() == [expected, expected]
