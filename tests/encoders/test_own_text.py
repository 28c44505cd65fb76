"""What a record itself says, apart from what the examples of a dataset share."""

import json

import pytest

from tests.encoders.templates import TOOLS, assistant, call, chat, looping, mapper_for, user
from wdsbuild.encode.encoder import RawMapper
from wdsbuild.options.table import Recipe
from wdsbuild.read.mappers import TextMapper

EVERYTHING = "{{ tools | tojson if tools }}" + looping(
    "{{ m.reasoning_content }}{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}"
)
CODE = 'def f():\n    return "é"'


@pytest.mark.parametrize("role", ["system", "developer"])
@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_a_conversation_without_its_system_prompt(mapper, role, train_on):
    record = {"messages": [{"role": role, "content": "Be brief."}, *chat("When?", "At dawn.")], "unused": 1}
    assert mapper(train_on=train_on)(record).own_text == "When?\nAt dawn."
    assert mapper(system_prompt="Be brief.")({"messages": chat("A <|im_end|>", "B")}).own_text == "A <|im_end|>\nB"


@pytest.mark.parametrize("arguments", [{"code": CODE}, json.dumps({"code": CODE})])
def test_reasoning_calls_and_results_are_unescaped(mapper, arguments):
    saving = {"type": "function", "function": {"name": "save", "arguments": arguments}}
    messages = [
        user("Save it."),
        assistant("", reasoning_content="Easy.", tool_calls=[saving]),
        {"role": "tool", "content": json.dumps([{"saved": CODE}, 1.5])},
        assistant("Done.", tool_calls=[call("stop")]),
    ]
    example = mapper(EVERYTHING)({"messages": messages, "tools": TOOLS})
    assert example.own_text == f"Save it.\nEasy.\nsave\ncode\n{CODE}\nsaved\n{CODE}\n1.5\nDone.\nstop"


def test_each_example_of_split_turns_has_its_turns_so_far(mapper):
    split = mapper(split_turns=True, system_prompt="Be brief.")
    record = {"messages": chat("a", "b", "c", "d")}
    assert [example.own_text for example in split(record).documents] == ["a\nb", "a\nb\nc\nd"]
    assert RawMapper(split)(record).own_text == "a\nb\nc\nd"


def test_a_pair_has_its_prompt_once(mapper):
    pairs = mapper(preference=True)
    record = {"system": "Be brief.", "prompt": [user("When?")], "chosen": "At dawn.", "rejected": "Never."}
    assert pairs(record).own_text == "When?\nAt dawn.\nNever."
    assert pairs({"prompt": "It is", "chosen": " dawn.", "rejected": " dusk."}).own_text == "It is dawn.\n dusk."


def test_a_template_gives_the_values_of_its_fields():
    recipe = Recipe(
        template="{system_prompt} {System} Question: {q} {options} {q}", completion="{a}", system_prompt="S"
    )
    record = {"system": "Be brief.", "q": "When?", "options": [CODE, "never"], "a": "At dawn."}
    assert mapper_for(recipe, None)(record).own_text == f"When?\n{CODE}\nnever\nAt dawn."


def test_a_raw_record_says_what_it_would_in_another_split():
    raw = RawMapper(TextMapper())
    assert raw({"text": CODE, "id": 1}).own_text == CODE
    assert raw({"code": CODE}).own_text == f"code\n{CODE}"
