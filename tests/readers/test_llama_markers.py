"""A Llama tokenizer whose special tokens are `normalized` gives the ids of AutoTokenizer."""

import pytest

from tests.encoders.templates import chat
from tests.tokenizing.samples import llama, save
from wdsbuild.encode.encoder import encoder_for
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.options.table import Recipe
from wdsbuild.rows import IDS

transformers = pytest.importorskip("transformers", minversion="5")


@pytest.mark.parametrize("engine", ["tokenizers", "auto"])
@pytest.mark.parametrize("name", ["LlamaTokenizer", "LlamaTokenizerFast", "CodeLlamaTokenizer"])
@pytest.mark.parametrize("config", [{}, {"legacy": True}, {"legacy": False}, {"add_prefix_space": False}])
def test_the_ids_are_those_of_auto_tokenizer(tmp_path, config, name, engine):
    folder = save(llama({"normalized": True}, tokenizer_class=name, **config), tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)

    def ours(record, **options):
        tokenizer = Tokenizer(folder, engine=engine, allow_special=options.get("allow_special", False))
        encoder = encoder_for(Recipe(**options), tokenizer)
        return encoder.encode([encoder.mapper("text")(record)]).columns[IDS].tolist()

    def bare(text):
        return theirs.encode(text, add_special_tokens=False)

    messages = chat("Say when", "At dawn. ", " Sure?", "Yes é")
    assert ours({"messages": messages}, chat=True) == theirs.apply_chat_template(messages, return_dict=False)
    text = "<s>a</s> b </s><s>Say</s>"
    assert ours(text, allow_special=True) == bare(text)
    assert ours({"q": "a", "a": "b"}, template="<s>{q}</s>", completion="{a}") == bare("<s>a</s>b</s>")
    pair = {"prompt": "Say", "chosen": " a", "rejected": " b"}
    expected = [1, *bare("Say a</s>"), *bare("Say b</s>")[len(bare("Say")) :]]
    assert ours(pair, chat=True, preference=True) == expected
