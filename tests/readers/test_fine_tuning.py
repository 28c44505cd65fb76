"""Conversations and pairs, against transformers and TRL."""

import runpy
from pathlib import Path

import pytest
import torch

import wdsbuild
from tests.corpora import build
from tests.encoders.templates import WITH_TOOLS, assistant, user
from tests.readers.models import tiny_model
from tests.tokenizing.samples import SMOLLM
from wdsbuild.dataset.opened import OpenDataset

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("in_scratch_folder")

ON_CPU = {"use_cpu": True, "bf16": False, "max_steps": 1, "report_to": "none", "save_strategy": "no"}
PROMPT = [{"role": "system", "content": "Be brief."}, user("Sky?"), assistant("Where?"), user("Here, 2024.")]
PAIRS = {
    "messages": [
        {"prompt": PROMPT, "chosen": [assistant("Blue, 好.")], "rejected": [assistant("\nGreen.")]},
        {"prompt": [user()], "chosen": [assistant("a"), user(), assistant("b")], "rejected": [assistant("")]},
    ],
    "implicit messages": [{"chosen": [*PROMPT, assistant("Blue.")], "rejected": [*PROMPT, assistant("Blue-green.")]}],
    "text": [
        {"prompt": "The sky is", "chosen": " blue.", "rejected": " green.<|im_end|>"},
        {"prompt": "The sky is bl", "chosen": "ue.", "rejected": "ack."},
    ],
    "implicit text": [
        {"chosen": "The sky is blue.", "rejected": "The sky is green."},
        {"chosen": "The sky is blue.", "rejected": "The sky is black."},
        {"chosen": "The sky is", "rejected": "The sky is not."},
    ],
}


def test_no_shipped_template_differs_in_silence():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/compare_chat_templates.py"))
    templates = {name: text for name, text in tool["shipped_templates"]().items() if "_v" not in name}
    cases = tool["compare"](templates)
    assert [line for fault in tool["FAULTS"] for line in cases[fault]] == []
    assert len(cases[tool["EQUAL"]]) > 10 * len(templates) > 500


@pytest.mark.parametrize("layout", PAIRS)
def test_pairs_are_those_of_dpotrainer_and_train(layout, monkeypatch):
    format = "arrow" if "text" in layout else "parquet"
    build(iter(PAIRS[layout]), "out", tokenizer=SMOLLM, chat=True, preference=True, format=format, validation_frac=0)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained("out/tokenizer")
    config = trl.DPOConfig
    monkeypatch.setattr(trl, "DPOConfig", lambda **given: config(**ON_CPU, **given))
    tiny_model(len(tokenizer)).save_pretrained("model")  # DPOTrainer loads its reference model from there.
    records = datasets.Dataset.from_list(PAIRS[layout])
    theirs = trl.DPOTrainer("model", args=trl.DPOConfig(), train_dataset=records, processing_class=tokenizer)

    names = {"model": transformers.AutoModelForCausalLM.from_pretrained("model"), "tokenizer": tokenizer}
    exec("\n".join(OpenDataset.at("out").manifest.loading_lines("out")), names)
    ours = names["dataset"]
    assert ours.to_dict() == theirs.train_dataset.select_columns(ours.column_names).to_dict()
    assert names["trainer"].train().training_loss == pytest.approx(0.6931, abs=1e-3)
    assert not torch.equal(names["model"].lm_head.weight, tiny_model(len(tokenizer)).lm_head.weight)


def test_both_remedies_give_a_tokenizer_with_the_builds_ids():
    messages = [user("Count:\n\n 1. a\n 2. b,  3"), WITH_TOOLS["messages"][-1]]

    def built(tokenizer, out):
        build(iter([messages]), out, tokenizer=tokenizer, chat=True, pack="none", validation_frac=0)
        return wdsbuild.Dataset(out)[0]["input_ids"].tolist()

    ours = built(SMOLLM, "out")
    faithful = transformers.PreTrainedTokenizerFast.from_pretrained("out/tokenizer")
    assert faithful.apply_chat_template(messages)["input_ids"] == ours
    automatic = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    automatic.save_pretrained("saved")
    assert automatic.apply_chat_template(messages)["input_ids"] == built("saved", "again") != ours
