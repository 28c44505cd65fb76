"""Arrow and Parquet in `datasets`, Trainer and SFTTrainer, by the very lines that a build prints."""

import pytest

from tests import reference
from tests.corpora import build, texts
from tests.readers.models import EXAMPLES, loss_one_by_one, tiny_model
from wdsbuild.dataset.opened import OpenDataset

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")
tokenizers = pytest.importorskip("tokenizers")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize(("format", "compression"), [("arrow", "none"), ("arrow", "zstd"), ("parquet", "zstd")])
def test_datasets_gives_the_references_ids(tmp_path, format, compression):
    documents = texts(200)
    out = str(tmp_path / "out")
    build(iter(documents), out, format=format, compression=compression, shards=3)
    whole = datasets.load_from_disk(out) if format == "arrow" else datasets.load_dataset(out)
    assert list(whole) == ["train", "validation"]
    for split, own in reference.route(documents).items():
        ids = reference.columns(reference.pack(list(map(reference.as_bytes, own)), "concat", 64))["input_ids.npy"]
        assert whole[split].to_dict() == {"input_ids": ids}
        alone = (
            datasets.load_from_disk(f"{out}/{split}")
            if format == "arrow"
            else datasets.load_dataset(out, split=split, streaming=True)
        )
        assert [row["input_ids"] for row in alone] == ids


def byte_tokenizer():
    """It has the ids of `--tokenizer bytes`, and pads with its EOS as many do."""
    vocabulary = {f"<{id}>": id for id in range(257)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<0>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<256>", pad_token="<256>")


def first_losses(out, monkeypatch, make_model=tiny_model):
    """Each trainer's loss in one step over the whole split, which fits in the default batch of eight."""
    defaults = {"use_cpu": True, "bf16": False, "max_steps": 1, "report_to": "none", "save_strategy": "no"}
    config = trl.SFTConfig
    monkeypatch.setattr(trl, "SFTConfig", lambda **given: config(**defaults, **given))
    names = {"tokenizer": byte_tokenizer()}
    losses = []
    for line in OpenDataset.at(out).manifest.loading_lines(out):
        names["model"] = model = make_model()
        exec(line, names)
        if line.startswith("trainer = "):
            trainer = names["trainer"]
            assert len(trainer.train_dataset) <= trainer.args.train_batch_size
            trainer.args.max_steps = 1
            losses.append(trainer.train().training_loss)
            assert not torch.equal(model.lm_head.weight, make_model().lm_head.weight)
    return losses


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("arrow", {"pack": "best-fit"}),
        ("parquet", {"pack": "best-fit", "train_on": "all"}),
        ("parquet", {"pack": "pad"}),
        ("arrow", {"pack": "pad", "pad_side": "left", "train_on": "all"}),
        ("arrow", {"pack": "none"}),
    ],
)
def test_the_loss_is_that_of_the_examples_one_by_one(format, options, monkeypatch):
    recipe = {"template": "{q}:", "completion": "{a}", "seq_len": 48, "validation_frac": 0}
    manifest = build(iter(EXAMPLES), "out", format=format, **recipe, **options)
    assert (manifest["splits"]["train"]["samples"] < len(EXAMPLES)) == (options["pack"] == "best-fit")
    examples = [
        (reference.as_bytes(f"{one['q']}:{one['a']}"), 1 if "train_on" in options else len(one["q"]) + 1)
        for one in EXAMPLES
    ]
    assert first_losses("out", monkeypatch) == pytest.approx([loss_one_by_one(examples)] * 2, rel=1e-5)


@pytest.mark.parametrize("pack", ["concat", "none"])
def test_without_masks_every_token_of_a_long_row_is_trained(pack, monkeypatch):
    documents = ["a" * 1000 + "xyz" * 30, "abc", "def" * 9]
    build(iter(documents), "out", format="arrow", pack=pack, seq_len=1100, validation_frac=0)
    rows = reference.columns(reference.pack(list(map(reference.as_bytes, documents)), pack, 1100))["input_ids.npy"]
    expected = loss_one_by_one([(ids, 1) for ids in rows])
    assert first_losses("out", monkeypatch) == pytest.approx([expected] * 2, rel=1e-5)


@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_packed_tar_shards_give_the_loss_of_the_examples_one_by_one(train_on):
    recipe = {"template": "{q}:", "completion": "{a}", "seq_len": 48, "validation_frac": 0, "train_on": train_on}
    samples = build(iter(EXAMPLES), "out", pack="best-fit", **recipe)["splits"]["train"]["samples"]
    assert samples < len(EXAMPLES)
    _, _, importing, loading, *_, step = OpenDataset.at("out").manifest.loading_lines("out")
    names = {"torch": torch, "model": tiny_model()}
    exec(f"{importing}\n{loading.replace(f'batch_size={min(samples, 8)}', f'batch_size={samples}')}", names)
    names["batch"] = next(iter(names["batches"]))
    exec(step.removeprefix("# "), names)
    examples = [
        (reference.as_bytes(f"{one['q']}:{one['a']}"), 1 if train_on == "all" else len(one["q"]) + 1)
        for one in EXAMPLES
    ]
    assert names["loss"].item() == pytest.approx(loss_one_by_one(examples), rel=1e-5)
