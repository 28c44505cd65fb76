"""The lines that hand a split to a trainer of TRL's or to the plain Trainer, so that the right tokens are trained."""

from wdsbuild.containers.layout import PAIRS, SHARED_ROWS, Layout


def trainer_lines(layout: Layout) -> list[str]:
    """They follow a line that defines `dataset`."""
    if layout.kind is PAIRS:
        return [
            "# Given a model and its tokenizer. DPOTrainer would tokenize, and has no option to leave that out.",
            "class Trainer(trl.DPOTrainer):",
            "    def _prepare_dataset(self, dataset, *_): return dataset",
            "args = trl.DPOConfig(max_length=None)",
            "trainer = Trainer(model, args=args, train_dataset=dataset, processing_class=tokenizer)",
        ]
    # By default SFTTrainer cuts rows to 1,024 tokens, and writes a copy of the dataset.
    lines = [
        "# Given a model and its tokenizer, train with TRL:",
        "args = trl.SFTConfig(max_length=None, dataset_kwargs={'skip_prepare_dataset': True})",
        "trainer = trl.SFTTrainer(model, args, train_dataset=dataset, processing_class=tokenizer)",
        "# or without it:",
    ]
    if layout.arrangement == "packed":
        lines.insert(0, f"# {SHARED_ROWS}")
    if not layout.masks:
        # DataCollatorForLanguageModeling would make labels too, but it masks every EOS where that is the pad token.
        lines.append("dataset = dataset.with_transform(lambda rows: rows | {'labels': rows['input_ids']})")
    # Given a tokenizer, Trainer's own collator adds an attention mask, under which packed documents see each other.
    collator = "default_data_collator" if layout.length else "DataCollatorForSeq2Seq(tokenizer)"
    lines.append(f"trainer = transformers.Trainer(model, train_dataset=dataset, data_collator=transformers.{collator})")
    return lines
