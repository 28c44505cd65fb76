"""Flat batches, against transformers' collator and a model."""

import pytest
import torch

import wdsbuild
from tests import reference
from tests.corpora import build
from tests.readers.models import EXAMPLES, loss_one_by_one, tiny_model

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("pack", ["best-fit", "pad", "none"])
@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_a_flat_batch_is_the_collators_and_has_the_loss_of_the_examples_one_by_one(tmp_path, pack, train_on):
    recipe = {"template": "{q}:", "completion": "{a}", "seq_len": 48, "validation_frac": 0}
    build(iter(EXAMPLES), tmp_path / "out", pack=pack, train_on=train_on, **recipe)
    samples = len(wdsbuild.Dataset(tmp_path / "out"))
    assert samples > 1
    [batch] = wdsbuild.torch.loader(tmp_path / "out", batch_size=samples, flat=True)

    examples = [
        (reference.as_bytes(f"{one['q']}:{one['a']}"), 0 if train_on == "all" else len(one["q"]) + 1)
        for one in EXAMPLES
    ]
    row = bytes(token % 256 for token in batch["input_ids"][0].tolist())
    examples.sort(key=lambda example: row.index(bytes(token % 256 for token in example[0])))
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    expected = collate([{"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]} for ids, prompt in examples])
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)
    assert type(batch["max_length_q"]) is int

    loss = tiny_model()(**batch, use_cache=False).loss.item()
    assert loss == pytest.approx(loss_one_by_one([(ids, max(prompt, 1)) for ids, prompt in examples]), rel=1e-5)
