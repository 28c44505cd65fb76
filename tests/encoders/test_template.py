import json
import pickle

import pytest

from tests.encoders.templates import mapper_for
from tests.tokenizing.samples import GPT2, MINILM, PYTHIA, SPACED, XLMR, library, load
from wdsbuild.encode.masks import encode_examples
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData, UsageError
from wdsbuild.options.table import Recipe


def mapper(template, completion=None, **options):
    return pickle.loads(pickle.dumps(mapper_for(Recipe(template=template, completion=completion, **options), None)))


def halves(tokenizer, example):
    """The masked text and the trained text."""
    ids, _, mask = encode_examples(tokenizer, [example])
    assert sorted(mask) == mask.tolist()
    return tokenizer.decode(ids[mask == 0]), tokenizer.decode(ids[mask == 1])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (GPT2, {}, ("Q: Café 你好?\n\nA:", " Café it is<|endoftext|>")),
        (PYTHIA, {}, ("Q: Café 你好?\n\nA:", " Café it is<|endoftext|>")),
        (XLMR, {}, ("<s> Q: Café 你好? A:", "Café it is</s>")),
        (MINILM, {"eos": "[SEP]"}, ("[CLS] q : cafe [UNK] [UNK]? a :", "cafe it is [SEP]")),
    ],
)
def test_the_completion_and_eos_are_trained(name, options, expected):
    tokenizer = load(name, **options)
    example = mapper("Q: {question}\n\nA: ", "{response}")({"question": "Café 你好?", "response": "Café it is"})
    assert halves(tokenizer, example) == expected
    assert encode_examples(tokenizer, [example])[0].tolist() == tokenizer.encode(example.text).tolist()


def test_a_prompt_whose_tokens_change_when_the_completion_follows():
    assert library(GPT2)("A:\n\n") != library(GPT2)("A:\n\nYes")[:3]
    assert halves(load(GPT2), mapper("{q}:\n\n", "{a}")({"q": "A", "a": "Yes"})) == ("A:\n\n", "Yes<|endoftext|>")


def test_a_normalizer_that_shortens_the_prompt():
    example = mapper("{q}\n", "{a}")({"q": "e\u0301" * 9, "a": "Yes"})
    assert halves(load(PYTHIA), example) == ("\xe9" * 9 + "\n", "Yes<|endoftext|>")


def test_bos_and_eos_in_the_template_are_not_doubled():
    assert halves(load(SPACED), mapper("<s>{q}=", "{a}</s>")({"q": "x", "a": "y"})) == ("<s>x=", "y</s>")


@pytest.mark.parametrize("name", [XLMR, SPACED])
def test_special_strings_in_the_data_stay_text(name):
    for record in ({"q": "a</s>", "a": "b</s>"}, {"q": "a</", "a": "s>"}, {"q": "＜/s＞", "a": "b"}):
        example = mapper("{q}", "{a}")(record)
        ids = encode_examples(load(name), [example])[0].tolist()
        assert ids == load(name).encode(example.text).tolist()
        assert ids.count(load(name).eos_id) == 1


def test_train_on_all():
    example = mapper("{q}=", "{a}", train_on="all")({"q": "x", "a": "y"})
    assert halves(Tokenizer("bytes", bos="^"), example) == ("", "^x=y<|endoftext|>")


def test_fields():
    record = {"a": "{b} {", "n": 1.5, "meta": {"tags": ["é", True]}, "system_prompt": "own"}
    assert mapper("{{{a}}} {n} {meta.tags} {system_prompt}")(record).text == '{{b} {} 1.5 ["é", true] own'
    assert mapper("{system_prompt} {n}", system_prompt="{given}")(record).text == "{given} 1.5"
    for name in ("absent", "a.__class__", "a[0]"):
        with pytest.raises(BadData, match=r"no \"a.*\" field \(found: a, n, meta"):
            mapper(f"{{{name}}}")(record)


@pytest.mark.parametrize("template", ["{", "a}", "{}", '{"a": 1}', "{a!r}", "no field"])
def test_a_faulty_template_is_refused_up_front(template):
    with pytest.raises(UsageError, match="--template"):
        mapper(template)


def test_a_system_prompt_with_no_place_is_refused():
    with pytest.raises(UsageError, match="does not hold"):
        mapper("{q}", system_prompt="lost")


def test_nan_is_null():
    nan = float("nan")
    with pytest.raises(BadData, match=r'no "hint" field \(found: q\).*NaN'):
        mapper("{q} {hint}")({"q": "x", "hint": nan})
    assert mapper("{q} {scores}")({"q": "NaN", "scores": [1.5, nan, "NaN"]}).text == 'NaN [1.5, null, "NaN"]'


@pytest.mark.parametrize(
    "table",
    [
        {"q": {"0": "When?", "1": "Where?"}, "a": {"0": "At dawn.", "1": "Here."}},
        {"q": {"first": "When?"}, "a": {"first": "At dawn."}},
        {"q": ["When?", "Where?"], "a": ["At dawn.", "Here."]},
    ],
)
def test_a_whole_table_is_refused_unless_json_is_asked_for(table):
    with pytest.raises(BadData, match=r"whole table.*JSON Lines.*\{q:json\}"):
        mapper("{system_prompt}{q}", "{a}", system_prompt="S")(table)
    assert mapper("{q:json}", "{a}")(table).text == json.dumps(table["q"]) + json.dumps(table["a"])


def test_one_column_is_a_table_but_one_object_is_not():
    for column in (["a", "b"], {"0": "a", "1": "b"}):
        with pytest.raises(BadData, match="whole table"):
            mapper("{text}")({"text": column})
    assert mapper("{text}")({"text": {"port": "a"}}).text == '{"port": "a"}'


def test_a_list_of_objects_is_refused_unless_json_is_asked_for():
    record = {"q": "x", "turns": [{"role": "user"}]}
    with pytest.raises(BadData, match=r'"turns" is a list of objects.*--chat.*\{turns.0.KEY\}.*\{turns:json\}'):
        mapper("{q}", "{turns}")(record)
    assert mapper("{q} {turns.0.role} ", "{turns:json}")(record).text == 'x user [{"role": "user"}]'
