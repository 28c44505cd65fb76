"""A value in the place of a text is read rightly, or refused for what it is."""

import numpy as np
import pytest

from tests.encoders.templates import assistant, call, trained, user
from tests.encoders.test_chat_apis import TEMPLATE, through_csv
from wdsbuild.errors import BadData

NAN = float("nan")


@pytest.mark.parametrize(
    "record",
    [
        lambda null: {"messages": [user(), assistant(null, tool_calls=[call()])]},
        lambda null: {"messages": [user(), assistant(thinking=null, weight=null, tool_calls=null)]},
        lambda null: {"instruction": "Q", "input": null, "output": "A", "history": [["Q", null]]},
    ],
)
def test_nan_is_null(mapper, record):
    assert mapper(TEMPLATE)(record(NAN)) == mapper(TEMPLATE)(record(None))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": [user(), assistant(NAN)]}, "has no content"),
        ({"messages": [user(), assistant([NAN])]}, "must be text"),
        ({"messages": [user(), assistant({"a": 1})]}, "must be text"),
        ({"messages": [user(), assistant([{"text": "Oslo", "label": "LOC"}])]}, "must be text"),
        ({"instruction": "Q", "output": "A", "history": [[NAN, "A"]]}, "history must be"),
        ({"instruction": "Q", "output": {"port": "Oslo"}}, '"output" is an object'),
        ({"instruction": "Q", "output": {"role": "cook", "name": "Ann"}}, '"output" is an object'),
        ({"question": "Q", "answer": {"from": "Oslo", "to": "Rome"}}, '"answer" is an object'),
        ({"instruction": "Q", "output": [{"text": "Oslo", "label": "LOC"}]}, '"output" is a list of objects'),
        ({"instruction": "Q", "output": ["Oslo", "Rome"]}, '"output" is a list of texts'),
        ({"instruction": {"a": 1}, "output": "A"}, '"instruction" is an object'),
        ({"question": "Q", "context": [{"title": "T", "text": "C"}], "answer": "A"}, '"context" is a list of objects'),
        ({"question": "Q", "context": ["One", "Two"], "answer": "A"}, '"context" is a list of texts'),
        ({"messages": [user(), assistant()], "system": {"a": 1}}, '"system" is an object'),
        ({"conversations": ["Q", "A"]}, "Give each turn its role"),
        ({"conversations": [["Q", "A"]]}, "Give each turn its role"),
        ({"conversations": "['Q' 'A']"}, "Give each turn its role"),
        ({"conversations": "Human: Q"}, "not JSON.*--transform"),
        ({"conversations": [user(), {"from": "function_call", "value": "f(1)"}]}, "a tool call is text.*--transform"),
        ({"messages": str(np.array([user(), assistant()] * 600))}, "shortened"),
        ({"messages": str([user(), assistant(tool_calls=[call(at=np.array([1 / 3]))])])}, "rounded"),
        ({"messages": "[{'role': 'user', 'content': str(1)}]"}, "not JSON"),
    ],
)
def test_the_error_names_the_cause(mapper, record, message):
    with pytest.raises(BadData, match=message):
        mapper()(record)


def test_an_object_as_a_side_of_a_pair_is_named(mapper):
    with pytest.raises(BadData, match='"rejected" is an object'):
        mapper(preference=True)({"instruction": "Q", "chosen": "A", "rejected": {"port": "Oslo"}})


def test_field_names_the_text_in_an_object(mapper):
    record = {"instruction": "Q", "output": {"port": "Oslo"}}
    assert trained(mapper(field={"completion": "output.port"})(record)) == ["Oslo<|im_end|>"]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [user("a } {'b' \"c\" ... array([1])\n\\"), assistant("nan")]},
        {"messages": [user(), assistant("", tool_calls=[call(ports=["a", "b"]), call(depths=[-1.5, 2.0])])]},
        {"instruction": "Q", "output": "A", "history": [["a", "b"], ["c", "d"]]},
        {"prompt": [user(), assistant(), user()], "completion": [assistant()]},
    ],
)
def test_lists_are_read_as_datasets_and_pandas_write_them(mapper, tmp_path, record):
    pick = mapper(TEMPLATE)
    assert pick(through_csv(record, tmp_path)) == pick(record)
    assert pick({key: str(value) for key, value in record.items()}) == pick(record)


@pytest.mark.parametrize("form", ["{}", "<tool_call>\n{}\n</tool_call>"])
def test_reasoning_before_a_call_is_its_reasoning(mapper, form):
    value = "<think>\nLook.\n</think>\n\n" + form.format('{"name": "f", "arguments": {}}')
    example = mapper(TEMPLATE)({"conversations": [user(), {"from": "function_call", "value": value}]})
    assert trained(example) == ['Think Look. {"name": "f", "arguments": {}}<|im_end|>']
