"""Every answer trains a stop token, or the template is refused."""

import pytest

from tests.encoders.templates import assistant, call, looping, trained, user
from tests.tokenizing.samples import SPACED, bare, edited
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import UsageError

USER = "<|im_start|>"
RESULT = "<|endoftext|>"
OPENERS_ONLY = (
    "{% for m in messages %}{{ {'user': '<|im_start|>', 'tool': '<|endoftext|>'}.get(m.role, '<|im_end|>') }}"
    "{{ m.content }}{{ m.tool_calls[0].function | tojson if m.tool_calls }}{% endfor %}"
    "{{ '<|im_end|>' if add_generation_prompt }}"
)
"""Like GLM's, it opens each role's turn with a token, and closes none."""
RECORD = {"messages": [user(), assistant("A"), user(), assistant("B")]}


def test_the_next_turns_opener_stops_an_answer(mapper):
    pick = mapper(OPENERS_ONLY)
    assert trained(pick(RECORD)) == ["A" + USER, "B" + USER]
    assert trained(mapper(OPENERS_ONLY, train_on="last")(RECORD)) == ["B" + USER]
    assert mapper(OPENERS_ONLY, train_on="all")(RECORD).text == pick(RECORD).text
    assert pick({"messages": RECORD["messages"][:3]}).text.endswith(f"A{USER}Q")

    calling = assistant("", tool_calls=[call()])
    example = pick({"messages": [user(), calling, {"role": "tool", "content": "R"}, calling]})
    assert trained(example) == ['{"name": "f", "arguments": {}}' + RESULT] * 2

    pair = mapper(OPENERS_ONLY, preference=True)({"prompt": [user()], "chosen": "A", "rejected": "B"})
    assert [side.text.removeprefix(pair.prompt.text) for side in (pair.chosen, pair.rejected)] == [
        "A" + USER,
        "B" + USER,
    ]


def test_tags_that_end_before_the_stop_token_train_it(mapper):
    tagged = "{% generation %}{{ m.content }}{% endgeneration %}"
    body = "{% if m.role == 'user' %}{{ m.content }}{% else %}" + tagged + "{% endif %}"
    assert trained(mapper(looping(body))(RECORD)) == ["A<|im_end|>", "B<|im_end|>"]


@pytest.mark.parametrize("options", [{}, {"train_on": "all"}, {"preference": True}])
def test_a_template_without_a_stop_token_is_refused(mapper, options):
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}END{% endfor %}"
    record = {"prompt": [user()], "chosen": "A", "rejected": "B"} if "preference" in options else RECORD
    with pytest.raises(UsageError, match=r"would not learn to stop.*{{ eos_token }}"):
        mapper(source, **options)(record)
    assert "A<|im_end|>" in mapper(source.replace("END", "{{ eos_token }}"), **options)(record).text


def test_markers_that_are_no_tokens_are_refused_unless_the_template_is_the_tokenizers_own(mapper):
    source = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ eos_token }}{% endfor %}"
    with pytest.raises(UsageError, match=r"writes <\|assistant\|>, which the tokenizer.*chat_template\.jinja"):
        mapper(source, bare(SPACED))(RECORD)
    own = Tokenizer.from_files("own", edited(SPACED) | {"chat_template.jinja": source.encode()})
    assert trained(mapper(tokenizer=own)(RECORD), own) == ["A</s>", "B</s>"]
    assert "spelled out as text" in mapper(tokenizer=own).warnings[0]
    assert mapper().warnings == []
