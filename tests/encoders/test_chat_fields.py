"""No field that decides what to train is ignored."""

import pytest

from tests.encoders.templates import assistant, call, looping, trained, user
from wdsbuild.errors import BadData, UsageError
from wdsbuild.read.documents import Skip

STOP = "<|im_end|>"


@pytest.mark.parametrize(
    "flag",
    [
        {"weight": 0},
        {"weight": "0"},
        {"loss_weight": 0.0},
        {"train": False},
        {"training": False},
        {"loss": False},
        {"masked": True},
        {"content": [{"type": "text", "value": "no", "train": False}]},
    ],
)
def test_a_flag_masks_its_turn(mapper, flag):
    messages = [user(), assistant("no") | flag, user(), assistant("yes", loss_weight=1.0)]
    assert trained(mapper()({"messages": messages})) == ["yes" + STOP]


def test_a_flag_can_train_a_question_but_a_weight_on_one_is_in_doubt(mapper):
    assert trained(mapper()({"messages": [user("Why", train=True), assistant()]})) == ["Why" + STOP, "A" + STOP]
    record = {"messages": [user(weight=1), assistant(weight=1)]}
    with pytest.raises(BadData, match=r"has the weight 1.*--train-on all"):
        mapper()(record)
    assert mapper(train_on="all")(record).trained is None
    assert trained(mapper()({"messages": [user(weight=0), assistant(weight=1)]})) == ["A" + STOP]


def test_a_masked_answer_is_refused_where_it_would_be_trained(mapper):
    masked = [user(), assistant("no", weight=0), user()]
    with pytest.raises(BadData, match="--train-on all would train it"):
        mapper(train_on="all")({"messages": [*masked, assistant()]})
    assert mapper(train_on="all")({"prompt": [user(), assistant(), user()], "completion": "A"}).trained is None
    with pytest.raises(BadData, match="Move it into the prompt"):
        mapper(preference=True)({"prompt": masked[:1], "chosen": [*masked[1:], assistant()], "rejected": "B"})
    assert "no" in mapper(preference=True)({"prompt": masked, "chosen": "A", "rejected": "B"}).prompt.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"weight": 0.5}, "weight is 0.5"),
        ({"loss_weight": 2}, "loss_weight is 2"),
        ({"train": "maybe"}, "train is 'maybe'"),
        ({"train": True, "weight": 0}, "both to be trained and not"),
        ({"train_detail": [{"begin_offset": 0, "end_offset": 0, "train": False}]}, "only whole turns"),
    ],
)
def test_a_flag_that_a_mask_cannot_hold_is_refused(mapper, flags, message):
    with pytest.raises(BadData, match=message):
        mapper()({"messages": [user(), assistant(**flags)]})


def test_answers_in_a_prompt_are_context_and_those_in_a_history_are_not(mapper):
    prompt = [user(), assistant("no"), user()]
    assert trained(mapper()({"prompt": prompt, "completion": [assistant("yes")]})) == ["yes" + STOP]
    assert len(trained(mapper()({"instruction": "Q", "output": "A", "history": [["Q", "A"]]}))) == 2


@pytest.mark.parametrize(
    "label", [{"label": False}, {"Label": "False"}, {"kto_tag": False}, {"label": 0}, {"labels": [True, False]}]
)
def test_a_bad_label_needs_a_where_that_names_it(mapper, label):
    record = {"prompt": "Q", "completion": "A", **label}
    for others in ([], ["score"]):
        with pytest.raises(BadData, match="--where"):
            mapper(handled=others)(record)
    assert not mapper(handled=list(label))(record).remarks


def test_a_role_is_refused_unless_the_template_names_it(mapper):
    record = {"messages": [user(), {"role": "critic", "content": "x"}, assistant()]}
    with pytest.raises(BadData, match=r"role 'critic'.*--chat-template that names it"):
        mapper()(record)
    example = mapper(looping("{{ '!' if m.role == 'critic' }}{{ m.content }}"))(record)
    assert "critic:!x" in example.text
    assert trained(example) == ["A" + STOP]


def test_unused_fields_are_remarked(mapper):
    messages = [user(lang="en"), assistant()]
    record = {"messages": messages, "label": "math", "score": 1, "gone": None, "rejected": False}
    assert mapper(handled=["score"])(record).remarks == {
        "unused field: label",
        "unused field: rejected",
        "unused field: a message's lang",
    }


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Q", "chosen": "A", "rejected": "B"},
        {"messages": [user(), assistant()], "rejected_response": "B"},
        {"conversations": [user(), assistant(), user()], "chosen": assistant(), "rejected": assistant("B")},
        {"input": {"messages": [user()]}, "preferred_output": [assistant()], "non_preferred_output": [assistant("B")]},
    ],
)
def test_a_pair_needs_its_option(mapper, record):
    with pytest.raises(BadData, match="--preference"):
        mapper()(record)


@pytest.mark.parametrize(
    ("field", "record"),
    [
        ({"prompt": "input"}, {"input": "Q", "output": "A"}),
        ({"question": "a.q", "answer": "a.r"}, {"a": {"q": "Q", "r": "A"}, "messages": [user("other")]}),
        ({"messages": "chosen"}, {"prompt": "Q", "chosen": [user(), assistant()], "rejected": [assistant("B")]}),
        ({"completion": "chosen"}, {"prompt": "Q", "chosen": "A", "rejected": "B"}),
        ({"completion": "chosen"}, {"prompt": "Q", "chosen": [user(), assistant()], "rejected": "B"}),
        ({"completion": "chosen"}, {"conversations": [user()], "chosen": assistant(), "rejected": assistant("B")}),
        ({"completion": "chosen"}, {"prompt": "Q", "messages": [user(), assistant()], "chosen": [user(), assistant()]}),
        ({}, {"prompt": repr([user()]), "completion": repr([assistant()])}),
        ({"role": "by", "content": "say"}, {"messages": [{"by": "user", "say": "Q"}, {"by": "gpt", "say": "A"}]}),
    ],
)
def test_field_says_where_to_read(mapper, field, record):
    expected = mapper()({"messages": [user(), assistant()]})
    example = mapper(field=field)(record)
    assert (example.text, example.trained) == (expected.text, expected.trained)


def test_an_answer_beside_unanswered_messages_is_not_guessed_at(mapper):
    with pytest.raises(BadData, match="--field completion=response"):
        mapper()({"messages": [user(), assistant(), user()], "response": "A"})
    with pytest.raises(BadData, match="holds only an answer"):
        mapper(field={"messages": "chosen"})({"prompt": [user()], "chosen": [assistant()]})


def test_a_records_variables_win_and_move_the_mask(mapper):
    quiet = "{{ '(quietly)' if quiet }}"
    source = looping("{% if m.role == 'assistant' %}" + quiet + "{% endif %}{{ m.content }}")
    source = source.replace("assistant:{% endif %}", "assistant:" + quiet + "{% endif %}")
    pick = mapper(source, template_var={"quiet": True})
    record = {"messages": [user(), assistant()]}
    assert pick(record).text.endswith("(quietly)A" + STOP)
    assert trained(pick(record)) == ["A" + STOP]
    loud = pick(record | {"chat_template_kwargs": '{"quiet": false, "other": 1}'})
    assert "quietly" not in loud.text
    assert loud.remarks == {"unused field: chat_template_kwargs.other"}
    assert pick.fingerprint != mapper(source).fingerprint
    with pytest.raises(UsageError, match="no variable queit"):
        mapper(source, template_var={"queit": 1})(record)


def test_messages_that_are_written_out_badly_are_refused_and_other_json_is_text(mapper):
    with pytest.raises(BadData, match="not JSON"):
        mapper()({"prompt": f"[{user()}, {user()}", "completion": "A"})
    for answer in ('{"role": "admin", "content": "x"}', '{"role": "user", "id": 1}'):
        assert trained(mapper()({"prompt": "Q", "completion": answer})) == [answer + STOP]


def test_calls_with_turns_of_their_own_join_the_answer_before_them(mapper):
    own = [{"role": "tool_call", "content": f'{{"name": "{name}", "arguments": {{}}}}'} for name in "fg"]
    joined = assistant("Wait", tool_calls=[call("f"), call("g")])
    assert mapper()({"messages": [user(), assistant("Wait"), *own]}) == mapper()({"messages": [user(), joined]})


def test_fields_beside_a_named_one_are_remarked(mapper):
    record = {"a": {"q": "Q", "score": 1}, "output": "A", "images": [], "video": False}
    remarks = mapper(field={"prompt": "a.q"})(record).remarks
    assert remarks == {"unused field: images", "unused field: video", "unused field: a.score"}


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [user(), assistant()], "Image": "cat.jpg"},
        {"prompt": "Q", "completion": "A", "audio_path": "a.wav"},
        {"messages": [user(images=["aGk="]), assistant()]},
        {"messages": [user([{"type": "image", "text": ""}, {"type": "text", "text": "Q"}]), assistant()]},
        {"messages": [user(), {"role": "tool", "content": [{"type": "image_url", "image_url": "a"}]}, assistant()]},
    ],
)
def test_media_are_refused_wherever_they_are(mapper, record):
    with pytest.raises(BadData, match="If the text stands alone"):
        mapper(handled=list(record))(record)


@pytest.mark.parametrize("empty", ["", " \n", []])
def test_an_empty_answer_is_never_trained(mapper, empty):
    example = mapper()({"messages": [user(), assistant(empty), user(), assistant()]})
    assert trained(example) == ["A" + STOP]
    assert "masked: an empty answer" in example.remarks
    ending_empty = {"messages": [user(), assistant(), user(), assistant(empty)]}
    for pick, record in (
        (mapper(), {"messages": [user(), assistant(empty)]}),
        (mapper(train_on="last"), ending_empty),
        (mapper(train_on="all"), ending_empty),
        (mapper(preference=True), {"prompt": [user()], "chosen": [assistant(empty)], "rejected": "B"}),
    ):
        with pytest.raises(Skip, match="empty_answer"):
            pick(record)
    assert mapper(preference=True)({"prompt": [user()], "chosen": "A", "rejected": [assistant(empty)]}).chosen
