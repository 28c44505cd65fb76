"""The default fine-tuning recipe, by the lines that a build prints, on a model that ignores position_ids."""

import pytest

from tests import reference
from tests.corpora import build
from tests.readers.models import EXAMPLES, loss_one_by_one, tiny_alibi_model
from wdsbuild.dataset.opened import OpenDataset

pytest.importorskip("trl")
torch = pytest.importorskip("torch")
first_losses = pytest.importorskip("tests.readers.test_huggingface").first_losses
pytestmark = pytest.mark.usefixtures("in_scratch_folder")

RECIPE = {"template": "{q}:", "completion": "{a}", "seq_len": 48, "validation_frac": 0}


def losses_of_one_batch(format, monkeypatch, **options):
    """For tar that of the Loader, and else those of SFTTrainer and Trainer. The batch is the whole split."""
    out = options.get("pack", "default")
    samples = build(iter(EXAMPLES), out, format=format, **RECIPE, **options)["splits"]["train"]["samples"]
    assert samples > 1
    if format != "npy":
        with monkeypatch.context() as patch:
            return first_losses(out, patch, tiny_alibi_model)
    _, _, importing, loading, *_, step = OpenDataset.at(out).manifest.loading_lines(out)
    names = {"torch": torch, "model": tiny_alibi_model()}
    exec(f"{importing}\n{loading.replace(f'batch_size={min(samples, 8)}', f'batch_size={samples}')}", names)
    (names["batch"],) = names["batches"]
    exec(step[step.index("loss = ") :], names)
    return [names["loss"].item()]


@pytest.mark.parametrize("format", ["npy", "arrow", "parquet"])
def test_the_default_gives_the_loss_of_separate_examples_and_packing_does_not(format, monkeypatch):
    examples = [(reference.as_bytes(f"{one['q']}:{one['a']}"), len(one["q"]) + 1) for one in EXAMPLES]
    separate = loss_one_by_one(examples, tiny_alibi_model)
    losses = losses_of_one_batch(format, monkeypatch)
    assert losses == pytest.approx([separate] * (1 if format == "npy" else 2), rel=1e-5)
    for loss in losses_of_one_batch(format, monkeypatch, pack="best-fit"):
        assert loss != pytest.approx(separate, rel=1e-4)
