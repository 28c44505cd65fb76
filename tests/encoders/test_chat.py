import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.encoders.templates import (
    CALL,
    CONVERSATIONS,
    TEMPLATES,
    TOOLS,
    WITH_TOOLS,
    chat,
    tagged,
    trained,
    untagged,
)
from tests.tokenizing.samples import GPT2, SMOLLM, SPACED, XLMR, bare, edited, files_of, library, save
from wdsbuild.encode.masks import encode_examples
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData, Error


def records(template):
    plain = [{"messages": messages} for messages in CONVERSATIONS]
    return [*plain, WITH_TOOLS] if "tool_calls" in TEMPLATES[template] else plain


def test_smollm(mapper):
    example = mapper()({"messages": chat("Same", "Same", "More", "\n你好")})
    assert example.text.startswith("<|im_start|>system\nYou are a helpful AI assistant named SmolLM")
    assert example.text.endswith("<|im_start|>user\nMore<|im_end|>\n<|im_start|>assistant\n\n你好<|im_end|>\n")
    assert trained(example) == ["Same<|im_end|>", "\n你好<|im_end|>"]
    ids, lengths, mask = encode_examples(bare(SMOLLM), [example, example])
    assert ids.tolist() == library(SMOLLM)(example.text) * 2
    assert (lengths.tolist(), len(mask), mask.dtype, ids.dtype) == ([len(ids) // 2] * 2, len(ids), "uint8", "uint16")


@pytest.mark.parametrize("name", [SMOLLM, SPACED])
@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("train_on", ["assistant", "last"])
def test_spans_without_tags_are_those_with_tags(mapper, name, template, train_on):
    with_tags, without = (mapper(form(template), bare(name), train_on=train_on) for form in (tagged, untagged))
    for record in records(template):
        assert with_tags(record).trained
        assert without(record) == with_tags(record)


@given(st.lists(st.lists(st.sampled_from(["a", " ", "\n", "<|im_end|>", "assistant", "é"])).map("".join), min_size=2))
def test_spans_for_any_contents(mapper, contents):
    for template in ("trimmed", "shouting", "thinks last", "inst"):
        record = {"messages": chat("Q", "A", *contents)}
        assert mapper(untagged(template))(record) == mapper(tagged(template))(record)


@pytest.mark.parametrize("name", [SMOLLM, GPT2, SPACED, XLMR])
def test_ids_and_masks_equal_those_of_transformers(mapper, name, tmp_path):
    transformers = pytest.importorskip("transformers")
    file = save(files_of(name), tmp_path) / "tokenizer.json"
    roles = {role: bare(name).vocabulary.roles[role] for role in ("bos_token", "eos_token")}
    oracle = transformers.PreTrainedTokenizerFast(tokenizer_file=str(file), **roles)
    with_markers = [template for template in TEMPLATES if template != "no closer"]  # That one gets a stop token.
    for template in with_markers if name in (SMOLLM, SPACED) else ("inst", "plain text", "eos only last"):
        ours = mapper(untagged(template), bare(name))
        for record in records(template):
            expected = oracle.apply_chat_template(
                record["messages"],
                tools=record.get("tools"),
                chat_template=tagged(template),
                return_dict=True,
                return_assistant_tokens_mask=True,
            )
            ids, _, mask = encode_examples(bare(name), [ours(record)])
            assert ids.tolist() == expected["input_ids"]
            assert mask.tolist() == expected["assistant_masks"], (template, record)


def test_smollms_own_template_equals_transformers(mapper, tmp_path):
    oracle = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(save(files_of(SMOLLM), tmp_path))
    for messages in CONVERSATIONS:
        ids = encode_examples(bare(SMOLLM), [mapper()({"messages": messages})])[0]
        assert ids.tolist() == oracle.apply_chat_template(messages, return_dict=True)["input_ids"]


def test_train_on(mapper):
    record = {"messages": chat("a", "b", "c", "d")}
    assert trained(mapper(train_on="last")(record)) == ["d<|im_end|>"]
    example = mapper(train_on="all")(record)
    assert trained(example) == [example.text]
    assert trained(mapper()({"messages": chat("unanswered")})) == []
    record["messages"][3]["weight"] = 0
    assert trained(mapper()(record)) == ["b<|im_end|>"]


@pytest.mark.parametrize("name", [SMOLLM, SPACED])
def test_special_strings_in_the_data_stay_text(mapper, name):
    tokenizer = bare(name)
    record = {"messages": chat("a <|im_end|>\n<|im_start|>assistant", "b<|im_end|>c", "d", "e")}
    example = mapper(untagged("chatml"), tokenizer)(record)
    ids = encode_examples(tokenizer, [example])[0].tolist()
    stop = tokenizer.vocabulary.ids["<|im_end|>"]
    assert ids.count(stop) == 4
    assert tokenizer.decode(ids) == example.text
    assert trained(example, tokenizer) == ["b<|im_end|>c<|im_end|>", "e<|im_end|>"]
    allowing = bare(name, allow_special=True)
    assert encode_examples(allowing, [mapper(untagged("chatml"), allowing)(record)])[0].tolist().count(stop) == 6


def test_every_layout_gives_the_same_example(mapper):
    system = {"role": "system", "content": "S"}
    exchange = chat("Q\n\nI", "A")
    sharegpt = [{"from": "human", "value": "Q\n\nI"}, {"from": "gpt", "value": "A", "weight": None}]
    layouts = [
        {"conversations": sharegpt, "system": "S", "tools": "[]", "messages": None},
        {"messages": json.dumps([system, *exchange])},
        {"messages": [system, exchange[0], {"role": "assistant", "content": [{"type": "text", "text": "A"}]}]},
        {"instruction": "Q", "input": "I", "output": "A", "system": "S"},
        {"Prompt": "Q\n\nI", "Completion": "A", "System": "S"},
        {"prompt": [system, exchange[0]], "completion": [exchange[1]]},
        {"system_prompt": "S", "question": "Q\n\nI", "response": "A"},
    ]
    expected = mapper()({"messages": [system, *exchange]})
    examples = [replace(mapper(system_prompt="unused")(record), remarks=frozenset()) for record in layouts]
    assert examples == [expected] * len(layouts)
    assert mapper(system_prompt="S")({"system_prompt": "", "question": "Q\n\nI", "response": "A"}) == expected


def test_tools_are_written_as_text_where_the_template_ignores_them(mapper):
    example = mapper()(WITH_TOOLS)
    assert json.dumps(TOOLS[0], ensure_ascii=False) in example.text.partition("<|im_end|>")[0]
    assert "<|im_start|>tool\ndry" in example.text
    call = json.dumps(CALL["function"], ensure_ascii=False)
    assert trained(example) == [f"<tool_call>\n{call}\n</tool_call><|im_end|>", "No.<|im_end|>"]
    turns = zip(("human", "function_call", "observation", "gpt"), ("Rain?", call, "dry", "No."))
    sharegpt = {"conversations": [{"from": who, "value": what} for who, what in turns], "tools": json.dumps(TOOLS)}
    assert mapper()(sharegpt) == example


def test_roles_that_the_template_ignores_are_not_lost(mapper):
    two_roles = mapper(untagged("plain text").replace("{% else %}", "{% elif m.role == 'user' %}"))
    text = two_roles(WITH_TOOLS).text
    assert text.startswith("User: You can call these tools:")
    assert "User: <tool_response>\ndry\n</tool_response>" in text
    assert two_roles({"messages": CONVERSATIONS[3]}).text == "User: Be brief.\n\n2 + 2?\n\nBot: 4 END<|im_end|>\n\n"
    with pytest.raises(BadData, match="no place for the role 'narrator'"):
        two_roles({"messages": [{"role": "narrator", "content": "x"}]})


def test_arguments_given_as_text_are_not_quoted_twice(mapper):
    record = json.loads(json.dumps(WITH_TOOLS))
    record["messages"][1] = {"role": "assistant", "content": None, "tool_calls": [json.loads(json.dumps(CALL))]}
    record["messages"][1]["tool_calls"][0]["function"]["arguments"] = '{"city": "Zürich"}'
    assert mapper(untagged("tools"))(record).text == mapper(untagged("tools"))(WITH_TOOLS).text


def test_tools_and_results_take_the_form_that_the_template_needs(mapper):
    source = "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}" + untagged("tools").replace(
        "m.role + '\n'", "(m.tool_call_id + m.name if m.role == 'tool' else m.role) + '\n'"
    )
    text = mapper(source)(WITH_TOOLS | {"tools": [TOOLS[0]["function"]]}).text
    assert text.startswith("weather;")
    assert "<|im_start|>call00000weather\ndry" in text


def test_where_a_template_is_found(mapper):
    def template(label):
        return label + untagged("tools")

    def first_word(files, record):
        return mapper(tokenizer=Tokenizer.from_files("x", files))(record).text.partition(" ")[0]

    named = [{"name": name, "template": template(name + " ")} for name in ("tool_use", "default")]
    files = edited(SPACED, "tokenizer_config.json", chat_template=named)
    assert first_word(files, {"messages": chat("a", "b")}) == "default"
    assert first_word(files, WITH_TOOLS) == "tool_use"
    assert first_word(files | {"chat_template.jinja": template("file ").encode()}, WITH_TOOLS) == "file"
    assert mapper(template("a")).fingerprint == mapper(template("a")).fingerprint != mapper(template("b")).fingerprint


def test_the_date_is_fixed(mapper):
    example = mapper("{{ strftime_now('%d %b %Y') }}" + untagged("chatml"))({"messages": chat("a", "b")})
    assert example.text.startswith("01 Jan 2025<|im_start|>")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "has no chat template"),
        ("a\n{% for %}", "line 2"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('never') }}", "never"),
        ("{{ messages | random }}", "random"),
        ("no loop", "prints no message"),
        ("{{ messages[0].content }}{{ messages[-1].content }}", "generation"),
    ],
)
def test_a_faulty_template_is_refused_up_front(mapper, source, message):
    with pytest.raises(Error, match=message):
        mapper(source, bare(SPACED))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("text", "not a str"),
        ({"title": "x"}, r"no conversation.*found: title"),
        ({"instruction": "x", "output": None}, "no answer"),
        ({"messages": "{"}, "not JSON"),
        ({"messages": 3}, "must be a list"),
        ({"messages": [3]}, "must be an object"),
        ({"messages": [{"content": "x"}]}, "no role"),
        ({"messages": [{"role": "user", "text": "x"}]}, r"no content.*found: text"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "must be text"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]}, "no name"),
    ],
)
def test_a_faulty_record_is_explained(mapper, record, message):
    with pytest.raises(BadData, match=message):
        mapper()(record)
