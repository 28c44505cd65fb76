"""A template's markers become their tokens, and BOS and EOS come once."""

import pytest

from tests.encoders.templates import chat
from tests.tokenizing.samples import SPACED, files_of, llama
from wdsbuild.encode.encoder import encoder_for
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.options.table import Recipe
from wdsbuild.rows import IDS, MASK

NORMALIZED = {"normalized": True}
FLAGS = [{}, NORMALIZED, {"single_word": True}, NORMALIZED | {"special": False}]
CLASSES = [{}, {"tokenizer_class": "LlamaTokenizer"}, {"tokenizer_class": "LlamaTokenizer", "legacy": True}]


def spelled(files, record, engine="tokenizers", **options):
    """The record's tokens, joined, with ^ for BOS and $ for EOS; and those of them that are trained."""
    tokenizer = Tokenizer.from_files("test", files, engine=engine, allow_special=options.get("allow_special", False))
    encoder = encoder_for(Recipe(**options), tokenizer)
    columns = encoder.encode([encoder.mapper("text")(record)]).columns
    tokens = [{1: "^", 2: "$"}.get(id) or tokenizer.vocabulary.token(id) for id in columns[IDS].tolist()]
    return "".join(tokens), "".join(token for token, on in zip(tokens, columns.get(MASK, ())) if on)


@pytest.mark.parametrize("engine", ["tokenizers", "auto"])
@pytest.mark.parametrize("config", CLASSES)
@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("answer", ["Dawn", "a</s>b"])
def test_each_answer_ends_in_a_trained_eos(flags, config, engine, answer):
    record = {"messages": chat("When", answer, "Sure", "Yes")}
    whole, trained = spelled(llama(flags, **config), record, engine, chat=True)
    answer = answer if flags.get("special", True) else answer.replace("</s>", "$")
    assert whole.replace("▁", "") == f"^[user]When[assistant]{answer}$[user]Sure[assistant]Yes$"
    assert trained.replace("▁", "") == f"{answer}$Yes$"


@pytest.mark.parametrize("flags", FLAGS[:3])
def test_pairs_and_templates(flags):
    pair = {"prompt": "It is", "chosen": " dawn", "rejected": " dusk"}
    assert spelled(llama(flags), pair, chat=True, preference=True)[0] == "^▁It▁is▁dawn$▁dusk$"
    filled = spelled(llama(flags), pair, template="<s>{prompt}", completion="{chosen}</s>")
    assert (filled[0].replace("^▁", "^"), filled[1]) == ("^It▁is▁dawn$", "▁dawn$")


@pytest.mark.parametrize("files", [files_of(SPACED), llama({}), llama(NORMALIZED)])
@pytest.mark.parametrize("end", ["", "</s>", "</s>\n", "</s> \r\n"])
@pytest.mark.parametrize("start", ["", "<s>"])
def test_rendered_text_gets_no_second_bos_or_eos(files, start, end):
    document = spelled(files, f"{start}a</s>b{end}", allow_special=True)[0]
    assert document.replace("▁", "") == "^a$b$"
    pair = {"prompt": f"{start}Q:", "chosen": f"x{end}", "rejected": f"y{end}"}
    assert spelled(files, pair, chat=True, preference=True, allow_special=True)[0].replace("▁", "") == "^Q:x$y$"


def test_plain_text_is_encoded_as_the_file_says():
    assert spelled(llama(NORMALIZED, **CLASSES[1]), " x</s>")[0] == "^▁▁x</s>$"
