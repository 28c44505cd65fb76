"""Compares --chat with `apply_chat_template`, over the chat templates that the installed `trl` ships.

Run it in the environment of tools/make_readers_env.sh. It prints a table of the outcomes, and fails if any is a fault.
Each template gets a byte-level tokenizer in which all its markers are special tokens.
"""

import json
import re
import sys
import tempfile
from collections import Counter, defaultdict
from importlib import resources
from pathlib import Path
from unittest import mock

import tokenizers
import transformers

from wdsbuild.encode.chat.template import TODAY
from wdsbuild.encode.encoder import encoder_for
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import BadData, Error
from wdsbuild.options.table import Recipe
from wdsbuild.read import remarks

EQUAL = "equal"
EQUAL_AND_WARNED = "equal, with a warning that the template drops the reasoning of earlier turns"
ADAPTED = "adapted, and the summary says how"
ONLY_HERE = "rendered here, refused by transformers"
STOP_ADDED = "equal, but for the stop token that is added"
BOTH_REFUSE = "refused by both"
LOSS_REFUSED = "refused here, where transformers leaves part of it out, or untrained"
FAULTS = SILENT_DIFFERENCE, SILENT_LOSS, WRONG_MASK, REFUSED = (
    "different, with no word of it",
    "content lost, with no word of it",
    "the wrong text trained",
    "refused here, rendered by transformers",
)

MARKER = re.compile(r"<[|\uff5c/]?[A-Za-z][\w\u2581:]*[|\uff5c]?>|\[/?[A-Z][A-Z_]+\]")


# A word that starts with "Yes" must be trained, and one that starts with "No" must not.
WORD = re.compile(r"(?:Yes|No)\d+")


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(number):
    function = {"name": "weather", "arguments": {"city": f"Yes8{number}"}}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number):
    return {"role": "tool", "tool_call_id": f"call0000{number}", "name": "weather", "content": f"No8{number}"}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def with_tools(*messages):
    city = {"type": "string", "description": "No91"}
    parameters = {"type": "object", "properties": {"city": city}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "weather", "description": "No92", "parameters": parameters}}
    return {"messages": list(messages), "tools": [tool]}


def chat(*messages, **more):
    return {"messages": list(messages), **more}


RECORDS = {
    "one exchange": chat(user("No1"), assistant("Yes1")),
    "system, two exchanges": chat(
        {"role": "system", "content": "No0"}, user("No1"), assistant("Yes1"), user("No2"), assistant("Yes2")
    ),
    "white space": chat(user(" No1\n"), assistant("\n Yes1 \n\n好 "), user("No2"), assistant("Yes2\n")),
    "a masked answer": chat(user("No1"), assistant("No3", weight=0), user("No2"), assistant("Yes2")),
    "parts": chat(user(parts("No1 ", "No2")), assistant(parts("Yes1 ", "Yes2"))),
    "variables": chat(user("No1"), assistant("Yes1"), chat_template_kwargs={"enable_thinking": False}),
    "reasoning": chat(user("No1"), assistant("Yes1", reasoning_content="Yes2", thinking="Yes2")),
    "reasoning twice": chat(
        user("No1"),
        assistant("Yes1", reasoning_content="Yes2", thinking="Yes2"),
        user("No2"),
        assistant("Yes3", reasoning_content="Yes4", thinking="Yes4"),
    ),
    "inline reasoning": chat(user("No1"), assistant("<think>Yes1</think>Yes2")),
    "inline reasoning twice": chat(
        user("No1"), assistant("<think>\nYes1\n</think>\n\nYes2"), user("No2"), assistant("<think>Yes3</think>Yes4")
    ),
    "a call": with_tools(user("No1"), assistant("", tool_calls=[call(1)])),
    "a call and its result": with_tools(user("No1"), assistant("", tool_calls=[call(1)]), result(1), assistant("Yes1")),
    "text beside a call": with_tools(
        user("No1"), assistant("Yes1", tool_calls=[call(1)]), result(1), assistant("Yes2")
    ),
    "two calls": with_tools(
        user("No1"), assistant("", tool_calls=[call(1), call(2)]), result(1), result(2), assistant("Yes1")
    ),
    "an agent's trace": with_tools(
        user("No1"),
        assistant("", reasoning_content="Yes1", thinking="Yes1", tool_calls=[call(1)]),
        result(1),
        assistant("", reasoning_content="Yes2", thinking="Yes2", tool_calls=[call(2)]),
        result(2),
        assistant("Yes3", reasoning_content="Yes4", thinking="Yes4"),
        user("No2"),
        assistant("Yes5"),
    ),
    "a masked call": with_tools(
        user("No1"), assistant("", tool_calls=[call(1)], weight=0), result(1), assistant("Yes1")
    ),
    "two answers in a row": chat(user("No1"), assistant("Yes1"), assistant("Yes2")),
    "an answer first": chat(assistant("Yes1"), user("No1"), assistant("Yes2")),
    "a late system message": chat(
        user("No1"), assistant("Yes1"), {"role": "system", "content": "No0"}, user("No2"), assistant("Yes2")
    ),
}


def shipped_templates():
    files = (resources.files("trl") / "chat_templates").iterdir()
    return {file.name.removesuffix(".jinja"): file.read_text() for file in sorted(files) if file.suffix == ".jinja"}


def tokenizers_for(template, folder):
    """Ours and that of transformers."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(sorted({"<bos>", "<eos>", "<think>", "</think>", *MARKER.findall(template)}))
    theirs = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<eos>", chat_template=template
    )
    theirs.save_pretrained(folder)
    return Tokenizer(folder, bos="none", eos="none", engine="tokenizers"), theirs


def expected_of(theirs, record, with_mask):
    """None if transformers refuses."""
    variables = record.get("chat_template_kwargs", {})
    try:
        with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: TODAY):
            return theirs.apply_chat_template(
                record["messages"], tools=record.get("tools"), return_assistant_tokens_mask=with_mask, **variables
            )
    except Exception:
        return None


def loses_something(theirs, record, expected):
    """Whether `expected` lacks a word of the record, or has one of an answer outside the template's tags."""
    words = set(WORD.findall(json.dumps(record["messages"])))
    ids = expected["input_ids"]
    mask = expected.get("assistant_masks", [1] * len(ids))
    trained = set(WORD.findall(theirs.decode([id for id, is_trained in zip(ids, mask) if is_trained])))
    answers = {word for word in words if word.startswith("Yes")}
    return bool(words - set(WORD.findall(theirs.decode(ids))) or answers - trained)


def outcome(encoder, ours, theirs, record):
    """One of the outcomes above, and what was seen."""
    has_tags = "endgeneration" in theirs.chat_template
    expected = expected_of(theirs, record, has_tags)
    try:
        if isinstance(encoder, Exception):
            raise encoder
        example = encoder.mapper("text")(record)
    except (BadData, Error) as error:
        if expected is None:
            return BOTH_REFUSE, str(error)
        return LOSS_REFUSED if loses_something(theirs, record, expected) else REFUSED, str(error)
    row = encoder.encode([example]).row(0)
    trained = ours.decode(row["input_ids"][row["loss_mask"] > 0])
    said = dict.fromkeys(example.remarks, 1)
    is_warned = remarks.EARLIER_REASONING in said
    seen = f"{sorted(said)} trains {trained!r}"
    words = set(WORD.findall(json.dumps(record["messages"])))
    shown = set(WORD.findall(example.text))
    masked = {
        word for message in record["messages"] if message.get("weight") == 0 for word in shown if word in str(message)
    }
    is_equal = expected is not None and row["input_ids"].tolist() == expected["input_ids"]
    if has_tags and is_equal and not masked:  # A template's generation tags decide.
        is_right = row["loss_mask"].tolist() == expected["assistant_masks"]
    else:
        answers = {word for word in shown - masked if word.startswith("Yes")}
        is_right = set(WORD.findall(trained)) == answers
    if not is_right:
        return WRONG_MASK, seen
    if words - shown and not is_warned:
        return SILENT_LOSS, seen
    if expected is None:
        return ONLY_HERE, seen
    if is_equal:
        return EQUAL_AND_WARNED if is_warned else EQUAL, seen
    if remarks.of_kind(said, remarks.CHANGED):
        return ADAPTED, seen
    if row["input_ids"][:-1].tolist() == expected["input_ids"] and row["loss_mask"][-1]:
        return STOP_ADDED, seen
    return SILENT_DIFFERENCE, f"{example.text[-300:]!r}, not {theirs.decode(expected['input_ids'])[-300:]!r}"


def compare(templates):
    """For each outcome, a line for each case that had it."""
    cases = defaultdict(list)
    for name, template in templates.items():
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = tokenizers_for(template, Path(folder))
        try:
            encoder = encoder_for(Recipe(chat=True), ours)
        except Error as error:
            encoder = error
        for title, record in RECORDS.items():
            kind, seen = outcome(encoder, ours, theirs, record)
            cases[kind].append(f"{name}, {title}: {seen}")
    return cases


def main():
    templates = shipped_templates()
    cases = compare(templates)
    for kind in cases if "--all" in sys.argv else FAULTS:
        print(*(f"{kind}: {line}\n" for line in cases[kind]), sep="", end="")
    print(f"\n{len(templates)} templates, {len(RECORDS)} conversations each\n\n| outcome | cases |\n|---|--:|")
    counts = Counter({kind: len(lines) for kind, lines in cases.items()})
    for kind in (EQUAL, EQUAL_AND_WARNED, STOP_ADDED, ADAPTED, ONLY_HERE, LOSS_REFUSED, BOTH_REFUSE, *FAULTS):
        print(f"| {kind} | {counts[kind]:,} |")
    return any(counts[kind] for kind in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
