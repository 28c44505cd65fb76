import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsbuild
from tests.corpora import save
from tests.loading.common import build
from wdsbuild.pack import mixing


@given(st.lists(st.integers(0, 60), min_size=1, max_size=9).filter(any), st.sampled_from([1, 7, 10**10]))
def test_scattered_positions_have_the_sources_that_interleaving_gives(counts, scale):
    counts = [count * scale for count in counts]
    total = sum(counts)
    for start in (0, total // 3, max(total - 200, 0)):
        stop = min(start + 200, total)
        expected, _ = mixing.interleave(counts, start, stop)
        assert mixing.sources_at(counts, np.arange(start, stop)[::-1]).tolist() == expected[::-1].tolist()


def lettered(folder, **options):
    """A mix of three sources, each of whose samples start with the source's name."""
    mix = [
        {
            "name": name,
            "weight": weight,
            "input": save(folder / f"{name}.jsonl", [f"{name}{n:06d}" for n in range(300)]),
        }
        for name, weight in (("x", 1), ("a", 3), ("m", 2))
    ]
    return build(folder / "mixed", None, mix=mix, seq_len=8, validation_frac=0.2, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "seed": 4, "subset": {"few": "train:50", "some": "validation:9"}},
        {"validation_by_source": True},
    ],
    ids=str,
)
def test_a_sample_of_a_built_mix_names_its_source_in_every_split(tmp_path, options):
    folder = lettered(tmp_path, **options)
    for index_file in folder.glob("*.index"):
        samples = list(wdsbuild.Dataset(folder, index_file.stem, fields=["index", "source"]))
        assert [sample["index"] for sample in samples] == list(range(len(samples))) != []
        assert ["xam"[sample["source"]] for sample in samples] == [chr(sample["input_ids"][0]) for sample in samples]
