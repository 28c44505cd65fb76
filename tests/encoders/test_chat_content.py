"""Each part of a conversation reaches the text, or the record is refused."""

import json

import jinja2
import pytest

from tests.encoders.templates import (
    FORGETFUL,
    WITH_TOOLS,
    assistant,
    call,
    looping,
    tagged,
    trained,
    untagged,
    user,
)
from tests.tokenizing.samples import SMOLLM, files_of
from wdsbuild.encode.masks import encode_examples
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData

STOP = "<|im_end|>"
FIRST_CALL = looping("{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}")


def result(content="R", **more):
    return {"role": "tool", "content": content, **more}


def test_reasoning_becomes_text_where_the_template_knows_none(mapper):
    in_parts = [{"type": "reasoning", "value": "T"}, {"type": "text", "value": "A"}]
    for answer in (assistant(reasoning_content="T"), assistant(thinking="T"), assistant(in_parts)):
        example = mapper()({"messages": [user(), answer]})
        assert trained(example) == ["<think>\nT\n</think>\n\nA" + STOP]
        assert "changed: reasoning written as text" in example.remarks


@pytest.mark.parametrize("answer", [assistant(reasoning="same"), assistant("<think>same</think>A")])
def test_forgotten_reasoning_is_counted_unless_each_turn_is_an_example(mapper, answer):
    record = {"messages": [user("same"), answer, user(), answer]}
    assert mapper(FORGETFUL)(record).remarks == {"left out: the reasoning of earlier turns"}
    examples = mapper(FORGETFUL, split_turns=True)(record).documents
    assert [trained(example) for example in examples] == [["<think>same</think>A" + STOP]] * 2
    assert not any(example.remarks for example in examples)


def test_calls_that_the_template_would_drop_are_made_one_by_one(mapper):
    calls = [call("one") | {"id": "1"}, call("two") | {"id": "2"}]
    results = [result("R2", tool_call_id="2"), result("R1", tool_call_id="1")]
    example = mapper(FIRST_CALL)({"messages": [user(), assistant("", tool_calls=calls), *results, assistant()]})
    assert [turn.partition(":")[2] for turn in example.text.split(STOP)[1:-1]] == ["one", "R1", "two", "R2", "A"]
    assert trained(example) == ["one" + STOP, "two" + STOP, "A" + STOP]


CUTTING = looping("{{ m.content.split('</think>')[-1] }}")
"""Like that of DeepSeek-R1's distills, it drops the reasoning of every answer."""


@pytest.mark.parametrize(
    "answer",
    [assistant(reasoning_content="T"), assistant("<think>\nT\n</think>\n\nA"), assistant("T\n</think>\n\nA")],
)
def test_the_last_answer_keeps_reasoning_that_the_template_would_cut_off(mapper, answer):
    whole = "<think>\nT\n</think>\n\nA" + STOP
    record = {"messages": [user(), answer, user(), answer]}
    example = mapper(CUTTING)(record)
    assert [text.strip() for text in trained(example)] == ["A" + STOP, whole]
    assert "left out: the reasoning of earlier turns" in example.remarks
    assert [trained(one) for one in mapper(CUTTING, split_turns=True)(record).documents] == [[whole]] * 2
    pair = mapper(CUTTING, preference=True)({"prompt": [user()], "chosen": [answer], "rejected": "B"})
    assert pair.chosen.text.endswith(whole)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{{ m.reasoning_content if enable_thinking }}{{ m.content }}", "leaves out the reasoning"),
        (
            "{{ m.reasoning_content if not enable_thinking }}{% if m.role == 'user' %}{{ m.content }}{% else %}"
            "{% generation %}{{ m.reasoning_content if enable_thinking }}{{ m.content }}{% endgeneration %}{% endif %}",
            "reasoning of an answer outside its generation tags",
        ),
    ],
)
def test_reasoning_that_would_not_be_trained_is_refused(mapper, body, message):
    record = {"messages": [user(), assistant(reasoning_content="T")]}
    with pytest.raises(BadData, match=f"{message}.*--template-var enable_thinking=true"):
        mapper(looping(body))(record)
    assert trained(mapper(looping(body), template_var={"enable_thinking": True})(record)) == ["TA" + STOP]


def test_reasoning_that_a_closing_question_would_drop_is_refused(mapper):
    record = {"messages": [user(), assistant(reasoning="T"), user()]}
    with pytest.raises(BadData, match="--split-turns"):
        mapper(FORGETFUL)(record)
    [example] = mapper(FORGETFUL, split_turns=True)(record).documents
    assert trained(example) == ["<think>T</think>A" + STOP]


@pytest.mark.parametrize("test", ["m.tool_calls", "m.content is none"])
def test_the_text_beside_a_call_is_trained_before_the_call_in_the_templates_format(mapper, test):
    source = looping("{{ '[%s]' % m.tool_calls[0].function | tojson if " + test + " else m.content }}")
    example = mapper(source)(
        {"messages": [user(), assistant("Wait", tool_calls=[call(a=STOP)]), result(), assistant()]}
    )
    assert trained(example) == ['Wait\n[{"name": "f", "arguments": {"a": "<|im_end|>"}}]' + STOP, "A" + STOP]
    assert len(example.literals) == 1


def test_text_that_cannot_share_the_turn_of_a_call_is_refused_unless_it_is_context(mapper):
    source = FIRST_CALL.replace("{{ m.role }}:", "{{ m.role }}{{ ' calls' if m.tool_calls }}:")
    record = {"messages": [user(), assistant("Wait", tool_calls=[call()]), result(), assistant()]}
    with pytest.raises(BadData, match=r"leaves out the text beside a tool call.*--chat-template"):
        mapper(source)(record)
    assert trained(mapper(source, train_on="last")(record)) == ["A" + STOP]
    assert trained(mapper()(record))[0].startswith("Wait")


def test_a_later_system_message_that_the_template_would_drop_goes_into_the_users(mapper):
    source = looping("{{ m.content if m.role != 'system' or loop.first }}")
    late = {"role": "system", "content": "S"}
    assert "user:S\n\nQ" in mapper(source)({"messages": [user(), assistant(), late, user(), assistant()]}).text


def test_what_cannot_be_written_is_refused(mapper):
    with pytest.raises(BadData, match="leaves out a tool call, or part of one"):
        mapper(FIRST_CALL)({"messages": [user(), assistant("", tool_calls=[call(city="Oslo")])]})
    with pytest.raises(BadData, match="leaves out text of a message from 'assistant'"):
        mapper(looping("{{ m.content[:20] }}"))({"messages": [user(), assistant("word " * 4 + "zebra")]})
    assert not mapper(untagged("shouting"))({"messages": [user(), assistant("Grüße\n\nall")]}).remarks


def test_reasoning_markers_are_tokens_in_an_answer_only(mapper):
    files = files_of(SMOLLM)
    file = json.loads(files["tokenizer.json"])
    first = len(file["model"]["vocab"])
    markers = {"<think>": first, "</think>": first + 1}
    file["added_tokens"] += [file["added_tokens"][0] | {"id": id, "content": text} for text, id in markers.items()]
    tokenizer = Tokenizer.from_files("thinking", files | {"tokenizer.json": json.dumps(file).encode()})
    record = {"messages": [user("<think>u</think>"), assistant("<think>t</think>a" + STOP)]}
    example = mapper(
        FORGETFUL.replace("m.content.rpartition('</think>')[2]", "m.content.split('</think>')[-1]"), tokenizer
    )(record)
    ids = encode_examples(tokenizer, [example])[0].tolist()
    assert trained(example, tokenizer) == ["<think>t</think>a" + STOP * 2]
    assert [ids.count(id) for id in (*markers.values(), tokenizer.vocabulary.ids[STOP])] == [1, 1, 2]


def test_content_takes_the_form_that_the_template_wants(mapper):
    in_parts = {"messages": [user(), assistant([{"type": "text", "text": "a"}, {"type": "text", "value": "b"}])]}
    wanting = mapper(looping("{% for part in m.content %}{{ part.text }}{{ '+' if not loop.last }}{% endfor %}"))
    assert trained(wanting(in_parts)) == ["a+b" + STOP]
    assert trained(wanting({"messages": [user(), assistant()]})) == ["A" + STOP]
    assert trained(mapper(looping("{{ m.content }}"))(in_parts)) == ["ab" + STOP]


def test_a_template_that_raises_on_a_system_message_gets_it_in_the_users(mapper):
    source = looping("{{ m.content }}", "{{ raise_exception('none') if m.role == 'system' }}")
    assert mapper(source)({"system": "S", "prompt": "Q", "completion": "A"}).text.startswith("<|im_start|>user:S\n\nQ")


def test_a_result_inside_its_call_is_masked_and_the_text_after_it_trained(mapper):
    source = looping(
        "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}"
        "[{{ messages | selectattr('role', '==', 'tool') | join(attribute='content') }}]{% endif %}{{ m.content }}"
    ).replace("in messages %}", "in messages if m.role != 'tool' %}", 1)
    example = mapper(source)({"messages": [user(), assistant("after", tool_calls=[call()]), result(), assistant()]})
    assert [example.text[start:stop] for start, stop in example.trained] == ["f[", "after" + STOP, "A" + STOP]


def test_a_long_trace_is_not_rendered_whole_for_each_turn(mapper, monkeypatch):
    record = WITH_TOOLS | {"messages": WITH_TOOLS["messages"][:1] + WITH_TOOLS["messages"][1:3] * 200}
    expected = mapper(tagged("results name their call"))(record)
    pick = mapper(untagged("results name their call"))
    rendered = []
    render = jinja2.Template.render
    monkeypatch.setattr(
        jinja2.Template, "render", lambda self, names: rendered.append(len(names["messages"])) or render(self, names)
    )
    assert pick(record) == expected
    assert sum(rendered) < 15 * len(record["messages"])


def test_turns_are_found_where_the_template_looks_at_how_a_message_ends(mapper):
    source = looping("{{ m.content | upper }}{{ '/quiet' if m.role == 'user' and not m.content.endswith('/quiet') }}")
    assert trained(mapper(source)({"messages": [user("q/quiet"), assistant("a")] * 2})) == ["A" + STOP] * 2
