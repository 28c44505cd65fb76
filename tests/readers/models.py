"""Tiny models, and their loss on examples one by one."""

import torch

from tests.corpora import texts

EXAMPLES = [{"q": "q" * (1 + number % 3), "a": text[:12]} for number, text in enumerate(texts(6, words=4))]


def tiny_model(vocab_size=257):
    """Its weights are large, so that the loss shows what each token attends to."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=vocab_size, initializer_range=0.5, eos_token_id=256, **sizes)
    return transformers.LlamaForCausalLM(config)


def tiny_alibi_model():
    """BLOOM has no position embeddings, so nothing but an attention mask could tell it where an example starts."""
    import transformers

    torch.manual_seed(0)
    config = transformers.BloomConfig(vocab_size=257, hidden_size=16, n_layer=2, n_head=2, initializer_range=0.5)
    return transformers.BloomForCausalLM(config)


def loss_one_by_one(examples, make_model=tiny_model):
    """The mean loss over all trained tokens. An example is its ids, and how many of the first are not trained."""
    model = make_model()
    losses = []
    for ids, untrained in examples:
        logits = model(torch.tensor([ids])).logits[0, untrained - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(ids[untrained:]), reduction="none").tolist()
    return sum(losses) / len(losses)
