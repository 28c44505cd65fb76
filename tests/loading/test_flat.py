import numpy as np
import pytest

import wdsbuild
from tests.loading.common import EOS, build, texts_of
from wdsbuild.errors import UsageError

TEXTS = texts_of(40, longest=12)


def documents_of(batch, name="input_ids"):
    return [part.tolist() for part in np.split(batch[name][0], batch["cu_seq_lens_q"][1:-1])]


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("options", [{"pack": "best-fit"}, {"pack": "none"}, {"pack": "pad", "pad_side": "left"}])
def test_a_flat_batch_has_whole_documents_and_no_padding(tmp_path, options, shift):
    folder = build(tmp_path / "out", TEXTS, seq_len=40, **options)
    seen = []
    for batch in wdsbuild.Loader(folder, batch_size=3, flat=True, shift=shift, pad_last=True, fields="segment_ids"):
        documents = documents_of(batch)
        labels = [[*ids[1:], -100] if shift else [-100, *ids[1:]] for ids in documents]
        assert documents_of(batch, "labels") == labels
        assert documents_of(batch, "position_ids") == [list(range(len(ids))) for ids in documents]
        assert documents_of(batch, "segment_ids") == [[number] * len(ids) for number, ids in enumerate(documents, 1)]
        assert batch["max_length_q"] == batch["max_length_k"] == max(map(len, documents))
        seen += documents
    assert sorted(seen) == sorted([*text.encode(), EOS] for text in TEXTS)


def test_concatenated_text_is_cut_at_each_eos_and_between_samples(tmp_path):
    folder = build(tmp_path / "out", ["ab", "cdef"], seq_len=4)
    [batch] = wdsbuild.Loader(folder, batch_size=2, shuffle=False, flat=True)
    assert documents_of(batch) == [[97, 98, EOS], [99], [100, 101, 102, EOS]]


def test_a_batch_of_fillers_is_one_token_that_is_not_trained(tmp_path):
    folder = build(tmp_path / "out", ["abc"], seq_len=4)
    [batch] = wdsbuild.Loader(folder, batch_size=1, rank=1, world_size=2, flat=True, pad_last=True)
    assert (batch["labels"].tolist(), batch["cu_seq_lens_q"].tolist()) == ([[-100]], [0, 1])


def test_each_side_of_pairs_is_flat(tmp_path):
    pairs = [{"prompt": "a", "chosen": "bc", "rejected": "d"}, {"prompt": "ef", "chosen": "g", "rejected": "hi"}]
    folder = build(tmp_path / "out", pairs, chat=True, preference=True)
    [batch] = wdsbuild.Loader(folder, batch_size=2, shuffle=False, flat=True)
    assert batch["chosen_labels"].tolist() == [[-100, *b"bc", EOS, -100, -100, *b"g", EOS]]
    assert batch["rejected_cu_seq_lens_q"].tolist() == [0, 3, 8]


def test_what_cannot_be_flat_is_refused(counted, tmp_path):
    with pytest.raises(UsageError, match="Leave out that field"):
        wdsbuild.Loader(counted, flat=True, fields="attention_mask")
    with pytest.raises(UsageError, match="holds no tokens"):
        wdsbuild.Loader(build(tmp_path / "out", TEXTS, tokenizer="none"), flat=True)
