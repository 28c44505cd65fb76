"""A conversation in the format of a model API gives the example that its messages give."""

import json
import re

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.encoders.templates import assistant, looping, trained, user
from wdsbuild.errors import BadData
from wdsbuild.read.formats.arrow_values import row_decoder
from wdsbuild.read.formats.expected_fields import has_expected_field

TEMPLATE = "{{ tools | tojson if tools }}" + looping(
    "{% if m.thinking %}Think {{ m.thinking }} {% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}"
)
SCHEMA = {"type": "object", "properties": {"port_name": {"type": "string"}}}
TOOL = {"name": "tide", "description": "High water"}
ARGUMENTS = {"port_name": "Northquay"}
RESULT = {"high_water": "06:10"}
CALL = {"function": {"name": "tide", "arguments": ARGUMENTS}}
MESSAGES = {
    "system": "Be brief.",
    "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
    "messages": [
        user("When?"),
        assistant("Wait.", thinking="Look.", tool_calls=[CALL, CALL]),
        *[{"role": "tool", "content": json.dumps(RESULT)}] * 2,
        assistant("At six."),
    ],
}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def gemini(role, *parts):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


GEMINI = {
    "systemInstruction": gemini("system", "Be brief."),
    "tools": [
        {
            "functionDeclarations": [
                TOOL | {"parameters": {"type": "OBJECT", "properties": {"port_name": {"type": "STRING"}}}}
            ]
        }
    ],
    "contents": [
        {"parts": [{"text": "When?"}]},
        gemini(
            "model",
            {"text": "Look.", "thought": True},
            "Wait.",
            *[{"functionCall": {"name": "tide", "args": ARGUMENTS}, "thoughtSignature": "SECRET"}] * 2,
        ),
        gemini("user", *[{"functionResponse": {"name": "tide", "response": RESULT}}] * 2),
        gemini("model", "At six."),
    ],
}
ANTHROPIC = {
    "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral"}}],
    "tools": [TOOL | {"input_schema": SCHEMA}],
    "messages": [
        user([text("When?")]),
        assistant(
            [
                {"type": "thinking", "thinking": "Look.", "signature": "SECRET"},
                text("Wait."),
                *({"type": "tool_use", "id": id, "name": "tide", "input": ARGUMENTS} for id in "ab"),
            ]
        ),
        user([{"type": "tool_result", "tool_use_id": id, "content": [text(json.dumps(RESULT))]} for id in "ab"]),
        assistant([{"type": "redacted_thinking", "data": "SECRET"}, text("At six.")]),
    ],
}
CACHE = {"cachePoint": {"type": "default"}}
BEDROCK = {
    "system": [{"text": "Be brief."}, CACHE],
    "toolConfig": {"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SCHEMA}}}, CACHE]},
    "messages": [
        user([{"guardContent": {"text": {"text": "When?"}}}, CACHE]),
        assistant(
            [
                {"reasoningContent": {"reasoningText": {"text": "Look.", "signature": "SECRET"}}},
                {"text": "Wait."},
                *({"toolUse": {"toolUseId": id, "name": "tide", "input": ARGUMENTS}} for id in "ab"),
            ]
        ),
        user([{"toolResult": {"toolUseId": id, "content": [{"json": RESULT}]}} for id in "ab"]),
        assistant([{"reasoningContent": {"redactedContent": "SECRET"}}, {"text": "At six."}]),
    ],
}
RESPONSES = {
    "instructions": "Be brief.",
    "tools": [{"type": "function", **TOOL, "parameters": SCHEMA, "strict": True}],
    "input": [
        user([text("When?", "input_text")]),
        {"type": "reasoning", "id": "r", "summary": [text("Look.", "summary_text")], "encrypted_content": "SECRET"},
        assistant([text("Wait.", "output_text")], type="message", status="completed"),
        *({"type": "function_call", "call_id": id, "name": "tide", "arguments": json.dumps(ARGUMENTS)} for id in "ab"),
        *({"type": "function_call_output", "call_id": id, "output": json.dumps(RESULT)} for id in "ab"),
        {"type": "reasoning", "id": "s", "summary": [], "encrypted_content": "SECRET"},
        assistant([text("At six.", "output_text")]),
    ],
}
FUNCTIONS = {"functions": {"name": "functions", "tools": [TOOL | {"parameters": SCHEMA}]}}
HARMONY = {
    "messages": [
        {"role": "system", "content": [{"type": "system_content", "reasoning_effort": "High"}]},
        {
            "role": "developer",
            "content": [{"type": "developer_content", "instructions": "Be brief.", "tools": FUNCTIONS}],
        },
        user([text("When?")]),
        assistant([text("Look.")], channel="analysis"),
        assistant([text("Wait.")], channel="commentary"),
        *[assistant([text(json.dumps(ARGUMENTS))], channel="commentary", recipient="functions.tide")] * 2,
        *[{"role": "tool", "name": "functions.tide", "content": [text(json.dumps(RESULT))], "channel": "commentary"}]
        * 2,
        assistant([text("At six.")], channel="final"),
    ]
}


def snake_case(record):
    written = re.sub(r'"[a-z]\w*":', lambda key: re.sub("([A-Z])", r"_\1", key[0]).lower(), json.dumps(record))
    return json.loads(written)


def through_parquet(record, folder):
    pq.write_table(pa.Table.from_pylist([record]), folder / "a.parquet")
    table = pq.read_table(folder / "a.parquet")
    return row_decoder(table.schema)(table.to_pylist()[0])


def through_csv(record, folder):
    """As `Dataset.to_csv` writes it."""
    pa.Table.from_pylist([record]).to_pandas().to_csv(folder / "a.csv", index=False)
    return pd.read_csv(folder / "a.csv").to_dict("records")[0]


TRIPS = [lambda record, _: record, lambda record, _: snake_case(record), through_parquet, through_csv]
trips = pytest.mark.parametrize("trip", TRIPS, ids=["json", "snake_case", "parquet", "csv"])


@trips
@pytest.mark.parametrize("name", ["GEMINI", "ANTHROPIC", "BEDROCK", "RESPONSES", "HARMONY"])
def test_a_format_gives_what_its_messages_give(mapper, tmp_path, name, trip):
    pick = mapper(TEMPLATE)
    record = trip(globals()[name], tmp_path)
    before = repr(record)
    example, expected = pick(record), pick(MESSAGES)
    assert example.text.replace("developer:", "system:") == expected.text
    assert trained(example) == trained(expected)
    assert trained(example)[0].startswith('Think Look. Wait.{"name": "tide"')
    assert has_expected_field(record, pick)
    assert repr(record) == before
    is_redacted = name in ("ANTHROPIC", "BEDROCK", "RESPONSES")
    assert ("unused field: redacted or encrypted reasoning" in example.remarks) == is_redacted


def test_field_reaches_a_conversation_inside_a_request(mapper):
    moved = {"messages": "body.contents", "system": "body.systemInstruction", "tools": "body.tools"}
    expected = mapper(TEMPLATE)(MESSAGES).text
    assert mapper(TEMPLATE, field=moved)({"body": GEMINI}).text == expected
    assert mapper(TEMPLATE, field={"messages": "contents"})(GEMINI).text == expected


@pytest.mark.parametrize("given", ["Q", [user(), assistant("no"), user()]])
def test_the_output_of_a_response_answers_its_input(mapper, given):
    reasoning = {
        "type": "reasoning",
        "summary": [text("Short", "summary_text")],
        "content": [text("R", "reasoning_text")],
    }
    output = [reasoning, assistant([{"type": "refusal", "refusal": "A"}], type="message")]
    assert trained(mapper(TEMPLATE)({"input": given, "output": output})) == ["Think R A<|im_end|>"]


def test_a_struct_of_nulls_is_no_part(mapper):
    block = {"text": "A", "toolUse": {"name": None, "input": {"port": None}}, "image": None}
    assert trained(mapper()({"messages": [user(), assistant([block])]})) == ["A<|im_end|>"]


def test_text_after_a_result_is_the_users(mapper):
    result = {"type": "tool_result", "tool_use_id": "a", "content": "dry"}
    example = mapper(TEMPLATE)({"messages": [user(), assistant(tool_calls=[CALL]), user([result, text("So?")])]})
    assert example.text.endswith("tool:dry<|im_end|><|im_start|>user:So?<|im_end|>")


def test_harmonys_system_content_sets_the_templates_variables(mapper):
    assert mapper("{{ reasoning_effort }}" + TEMPLATE)(HARMONY).text.startswith("high")


def test_reasoning_is_masked_with_its_answer(mapper):
    thought = assistant("R", channel="analysis")
    record = {"messages": [user(), thought, assistant("no", weight=0), user(), thought, assistant()]}
    assert trained(mapper(TEMPLATE)(record)) == ["Think R A<|im_end|>"]
    with pytest.raises(BadData, match="only one of an answer and its reasoning"):
        mapper(TEMPLATE)({"messages": [user(), thought | {"weight": 0}, assistant()]})


def test_fields_that_only_share_a_name_with_a_formats_are_not_converted(mapper):
    assert trained(mapper()({"question": "Q", "input": "I", "contents": "C", "answer": "A"})) == ["A<|im_end|>"]
    assert trained(mapper()({"messages": [user(), assistant(channel="sales", recipient="Ann")]})) == ["A<|im_end|>"]


@pytest.mark.parametrize(
    "turn",
    [
        gemini("user", "Q", {"inlineData": {"mimeType": "image/png", "data": "aGk="}}),
        gemini("user", {"text": "Q", "file_data": {"file_uri": "a.pdf"}}),
        gemini("user", {"functionResponse": {"name": "f", "parts": [{"inlineData": {"data": "aGk="}}]}}),
        user([{"type": "document", "source": {"data": "aGk="}}]),
        user([{"type": "tool_result", "content": [{"type": "image", "source": {"data": "aGk="}}]}]),
        user([{"text": "Q"}, {"image": {"format": "png"}}]),
        user([{"toolResult": {"content": [{"document": {"name": "a"}}]}}]),
        user([{"type": "input_file", "file_id": "a"}]),
        {"type": "function_call_output", "output": [{"type": "input_image", "image_url": "a"}]},
    ],
)
def test_media_are_refused(mapper, turn):
    with pytest.raises(BadData, match="If the text stands alone"):
        mapper()({"messages": [turn, assistant()]})


@pytest.mark.parametrize(
    "turn",
    [
        gemini("model", "A", {"novel": {"code": "1"}}),
        assistant([{"type": "novel", "text": "A"}]),
        user([{"type": "tool_result", "content": [{"type": "novel"}]}]),
        assistant([{"text": "A", "novel": {"a": 1}}]),
        assistant([{"text": "A"}, CACHE, {"novel": {"a": 1}}]),
        assistant([{"reasoningContent": {"novel": "a"}}]),
        {"type": "novel", "id": "a"},
    ],
)
def test_an_unknown_kind_of_part_is_refused_by_name(mapper, turn):
    with pytest.raises(BadData, match=r"novel.*--transform"):
        mapper()({"messages": [user(), turn]})


def test_gemini_turns_that_all_lack_roles_are_refused(mapper):
    with pytest.raises(BadData, match="no role"):
        mapper()({"contents": [{"parts": [{"text": "Q"}]}, {"parts": [{"text": "A"}]}]})


def scored(*scores):
    sides = [{"score": score, "completion": gemini("model", words)} for score, words in zip(scores, "BAC")]
    return {"contents": [gemini("user", "Q")], "completions": sides}


def labelled(*labels):
    sides = [{"content": [{"text": words}], "preferenceLabel": label} for label, words in zip(labels, "BAC")]
    return {"messages": [user([{"text": "Q"}]), {"role": "assistant", "candidates": sides}]}


@trips
@pytest.mark.parametrize(
    "record",
    [
        scored(0, 1),
        labelled("non-preferred", "preferred"),
        {"chosen_messages": [user(), assistant()], "rejected_messages": [user(), assistant("B")]},
    ],
)
def test_pairs(mapper, tmp_path, record, trip):
    record = trip(record, tmp_path)
    pick = mapper(preference=True)
    pair, expected = pick(record), pick({"prompt": [user()], "chosen": "A", "rejected": "B"})
    assert (pair.prompt, pair.chosen, pair.rejected) == (expected.prompt, expected.chosen, expected.rejected)
    assert has_expected_field(record, pick)
    with pytest.raises(BadData, match="--preference"):
        mapper()(record)


@pytest.mark.parametrize("record", [scored(0, 1), labelled("non-preferred", "preferred")])
def test_one_side_of_a_pair_can_be_trained(mapper, record):
    pick = mapper(field={"completion": "chosen"})
    assert has_expected_field(record, pick)
    assert trained(pick(record)) == ["A<|im_end|>"]


@pytest.mark.parametrize("record", [scored(1, 1), scored(0, 1, 2), scored(1, None), labelled("preferred", "preferred")])
def test_answers_that_are_no_pair_are_refused(mapper, record):
    with pytest.raises(BadData, match="Choose two"):
        mapper(preference=True)(record)
