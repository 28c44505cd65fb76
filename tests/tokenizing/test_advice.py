import json

import pytest
import tokenizers

from tests.tokenizing.samples import GPT2, MINILM, PYTHIA, SMOLLM, SPACED, XLMR, edited, files_of, load
from wdsbuild.encode.tokenizing.advice import refuse_doubtful_ends, warnings_about
from wdsbuild.encode.tokenizing.vocabulary import Vocabulary
from wdsbuild.errors import Error

T5, ROBERTA = "google-t5/t5-small", "FacebookAI/roberta-base"
CONFIG = "tokenizer_config.json"


def refusal(files, bos=None, eos=None):
    try:
        return refuse_doubtful_ends(Vocabulary("tok", files), bos, eos)
    except Error as error:
        return str(error)


@pytest.mark.parametrize(
    ("name", "unknown"),
    [(GPT2, None), (PYTHIA, None), (ROBERTA, None), (SMOLLM, None), (SPACED, None), (T5, 2), (XLMR, 3), (MINILM, 100)],
)
def test_usual_tokenizers_know_their_unknown_token_and_raise_no_alarm(name, unknown):
    files = files_of(name)
    assert refusal(files) is refusal(files, "none", "none") is None
    assert warnings_about(Vocabulary(name, files)) == []
    assert Vocabulary(name, files).unknown_id == unknown
    saved = tokenizers.Tokenizer.from_str(files["tokenizer.json"].decode()).to_str().encode()
    assert Vocabulary(name, files | {"tokenizer.json": saved}).unknown_id == unknown
    if unknown is not None:
        assert unknown in load(name, eos="none").encode("\U00013000")


def test_the_unknown_token_counts_only_where_text_can_become_it():
    def unknown(name, without=None, **settings):
        model = json.loads(files_of(name)["tokenizer.json"])["model"] | settings
        model["vocab"].pop(without, None)
        return Vocabulary(name, edited(name, model=model)).unknown_id

    assert unknown(SPACED, byte_fallback=False) == unknown(SPACED, without="<0xF0>") == 0
    assert unknown(ROBERTA, unk_token="<unk>") is None
    assert unknown(ROBERTA, unk_token="<unk>", without="~") == 3
    assert unknown(GPT2, unk_token="<|endoftext|>", without="~") is None
    assert Vocabulary("bytes", {}).unknown_id is None


@pytest.mark.parametrize(
    ("file", "content"),
    [("config.json", {"eos_token_id": 4}), ("special_tokens_map.json", {"eos_token": "<|im_end|>"})],
)
def test_files_that_disagree_on_eos(file, content):
    files = edited(SPACED, file, **content)
    assert f"{CONFIG} names '</s>', but {file} names '<|im_end|>'" in refusal(files)
    assert "--eos '<|im_end|>'" in refusal(files)
    assert refusal(files, eos="</s>") is None


@pytest.mark.parametrize("ids", [[4, 2], 50256, -1, None, []])
def test_a_list_that_holds_the_eos_or_an_id_of_no_token_is_no_dispute(ids):
    assert refusal(edited(SPACED, "config.json", eos_token_id=ids)) is None


def test_files_that_disagree_on_bos_matter_only_if_one_is_added():
    assert "--bos '<|im_start|>' or --bos '<s>'" in refusal(edited(SPACED, "config.json", bos_token_id=3))
    turned_off = edited(ROBERTA, CONFIG, add_bos_token=False)
    assert "--bos none" in refusal(turned_off)
    assert refusal(turned_off, bos="none") is refusal(turned_off, bos="<s>") is None
    assert refusal(edited(SMOLLM, "config.json", bos_token_id=0)) is None


def test_a_number_is_refused_and_the_token_with_that_id_is_named():
    said = refusal(files_of(SPACED), bos="1", eos="2")
    assert "For the id 2, pass --eos '</s>'" in said and "For the id 1, pass --bos '<s>'" in said
    assert refusal(files_of(SPACED), bos="a", eos="²") is None
    with pytest.raises(Error, match=r"not a token.*For the id 50256, pass --eos '<\|endoftext\|>'"):
        load(GPT2, eos="50256")


def test_a_token_that_does_not_get_its_declared_id():
    files = edited(SPACED, CONFIG, added_tokens_decoder={"400": {"content": "<tool>"}})
    [warning] = warnings_about(Vocabulary("tok", files))
    assert "'<tool>' is 367, not 400" in warning
