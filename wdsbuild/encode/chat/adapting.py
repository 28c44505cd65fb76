"""Fitting a conversation to a template, so that nothing is lost.

A template silently leaves out what it was not written for. To find out what that is, small conversations that hold
a mark (probes) are rendered. What the template would leave out is then written into the messages as text.
"""

import contextlib
import json
from functools import cached_property

from wdsbuild.encode.chat.anchors import BESIDE_A_CALL, left_out
from wdsbuild.encode.chat.conversations import Conversation
from wdsbuild.encode.chat.messages import (
    END_OF_REASONING,
    KEEPS_REASONING,
    REASONING_KEYS,
    WEIGHT,
    JsonObject,
    Message,
)
from wdsbuild.encode.chat.template import MARK, ChatTemplate
from wdsbuild.errors import BadData
from wdsbuild.read.remarks import CHANGED, remark

_USER = {"role": "user", "content": "Question"}
_ASSISTANT = {"role": "assistant", "content": "Answer"}
_REASONED = _ASSISTANT | {REASONING_KEYS[0]: MARK}
_ARGUMENTS = {"key": MARK}
_ROLES = ("user", "assistant", "system", "tool")
_SYNONYMS = {"developer": "system", "ipython": "tool"}


class Adapter:
    """Rewrites conversations for one template. Each probe is rendered once, when it is first needed."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._shown_roles: dict[str, bool] = {}

    def adapt(self, conversation: Conversation, remarks: set[str]) -> Conversation:
        """`conversation` in forms that the template prints. Each change of its wording is added to `remarks`."""
        messages = conversation.messages
        if not all(len(message) == 2 and message["role"] in ("user", "assistant", "system") for message in messages):
            messages = self._turns(messages, remarks)
        if _has_trained_reasoning(messages[-1]) and self._cuts_reasoning:
            messages = [*messages[:-1], _keeping_reasoning(messages[-1], remarks)]
        tools = conversation.tools
        if tools and not self._shows_bare_tools and self._shows_wrapped_tools:
            tools = [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]
        elif tools and not self._shows_wrapped_tools and self._shows_bare_tools:
            tools = [tool.get("function", tool) for tool in tools]
        elif tools and not self._shows_wrapped_tools:
            listed = "\n".join(["You can call these tools:", "<tools>", *map(_json, tools), "</tools>"])
            system, *rest = messages if messages[0]["role"] == "system" else [{"content": ""}, *messages]
            messages = [{"role": "system", "content": _joined(system["content"], listed)}, *rest]
            tools = None
            remarks.add(remark(CHANGED, "tools written as text"))
        if not self.shows_system and any(message["role"] == "system" for message in messages):
            messages = _without_system(messages)
            remarks.add(remark(CHANGED, "the system message put in the user's"))
        elif any(message["role"] == "system" for message in messages[1:]) and not self._shows_later_system:
            messages = [messages[0], *_without_system(messages[1:])]
            remarks.add(remark(CHANGED, "a later system message put in the user's"))
        return Conversation(messages, tools, conversation.variables)

    def _turns(self, given: list[Message], remarks: set[str]) -> list[Message]:
        """The messages with their roles, reasoning, calls and results adapted."""
        given = [self._with_known_role(message, remarks) for message in given]
        most_calls = max(len(message.get("tool_calls", ())) for message in given)
        if most_calls and self._needs_links:
            given = _linked(given)
        if most_calls > 1 and self._call_forms and not self._shows_several_calls:
            given = _one_call_each(given)
            remarks.add(remark(CHANGED, "several calls made one after the other"))
        messages: list[Message] = []
        after_result = False
        for message in given:
            as_user = message["role"] == "tool" and not self._shows_results
            if as_user:
                earlier = messages.pop()["content"] + "\n" if after_result else ""
                result = f"{earlier}<tool_response>\n{message['content']}\n</tool_response>"
                message = {"role": "user", "content": result}
                remarks.add(remark(CHANGED, "tool results put in a user's message"))
            if message.get(REASONING_KEYS[0]) and self._takes_only_inline_reasoning:
                message = _with_inline_reasoning(message, remarks)
            messages.append(self._with_calls(message, remarks) if "tool_calls" in message else message)
            after_result = as_user
        return messages

    def _with_known_role(self, message: Message, remarks: set[str]) -> Message:
        role = message["role"]
        if role in _ROLES:
            return message
        # Many templates print any role, and so a mistyped one too. A role of their own is one that they name.
        if (role in _SYNONYMS or role in self._template.keys) and self._shows_role(role):
            return message
        if role not in _SYNONYMS:
            raise BadData(
                f"the chat template has no place for the role {role!r:.80}. Rename it {', '.join(_ROLES[:-1])} or "
                f"{_ROLES[-1]} with --transform, or pass a --chat-template that names it"
            )
        remarks.add(remark(CHANGED, f"the role {role} renamed {_SYNONYMS[role]}"))
        return message | {"role": _SYNONYMS[role]}

    def _shows_role(self, role: str) -> bool:
        if role not in self._shown_roles:
            message = {"role": role, "content": MARK}
            probes = ([message, _USER, _ASSISTANT], [_USER, message, _ASSISTANT], [_USER, message])
            self._shown_roles[role] = any(MARK in self._template.attempt(Conversation(probe)) for probe in probes)
        return self._shown_roles[role]

    def _with_calls(self, message: Message, remarks: set[str]) -> Message:
        """`message` with its tool calls as the template takes them or, if it takes none, written into its content."""
        calls = message["tool_calls"]
        forms = self._call_forms
        if not forms:
            functions = [_with_arguments(call, dict)["function"] for call in calls]
            written = [f"<tool_call>\n{_json(function)}\n</tool_call>" for function in functions]
            rest = {key: value for key, value in message.items() if key != "tool_calls"}
            remarks.add(remark(CHANGED, "tool calls written as text"))
            return rest | {"content": "\n".join(filter(None, [_before_calls(message["content"]), *written]))}
        if len(forms) == 1:
            calls = [_with_arguments(call, *forms) for call in calls]
            if calls != message["tool_calls"]:
                remarks.add(remark(CHANGED, f"arguments passed as {'an object' if dict in forms else 'JSON text'}"))
        empty = next(iter(forms.values()))
        if message["content"] and message.get(WEIGHT) != 0 and not self._shows_text_beside_a_call:
            rest = {key: value for key, value in message.items() if key != "tool_calls"}
            remarks.add(remark(CHANGED, "a call written after the text beside it"))
            return rest | {"content": f"{_before_calls(message['content'])}\n{self._printed_calls(calls, empty)}"}
        if empty is None:  # It would print a masked answer's text in place of its calls.
            return message | {"content": None, "tool_calls": calls}
        return message | {"content": message["content"] or empty, "tool_calls": calls}

    def _printed_calls(self, calls: list[JsonObject], empty: str | None) -> str:
        """The calls in the template's own format, without what it prints round any answer."""
        tools = [probe_tool("lookup")]
        plain = self._template.attempt(Conversation([_USER, _ASSISTANT | {"content": MARK}], tools))
        before, _, after = plain.partition(MARK)
        calling = {"role": "assistant", "content": empty, "tool_calls": calls}
        text = self._template.render(Conversation([_USER, calling], tools))
        if not (plain and text.startswith(before)):  # A call has a header of its own, so no text can share its turn.
            raise left_out(self._template, BESIDE_A_CALL)
        return text.removeprefix(before).removesuffix(after)

    @cached_property
    def _shows_text_beside_a_call(self) -> bool:
        form, empty = next(iter(self._call_forms.items()))
        probe = Conversation([_USER, _calling(form, MARK, arguments={"key": "value"})], [probe_tool("lookup")])
        return empty is not None and MARK in self._template.attempt(probe)

    @cached_property
    def _takes_only_inline_reasoning(self) -> bool:
        """Whether the template knows no field for reasoning, and keeps it where it starts an answer."""
        return self._shows_inline_reasoning(_with_inline_reasoning(_REASONED, set()))

    @cached_property
    def _cuts_reasoning(self) -> bool:
        """Whether it knows no field for reasoning, and cuts it even off the last answer, as DeepSeek-R1's does."""
        if self._takes_only_inline_reasoning:
            return False
        return self._shows_inline_reasoning(_keeping_reasoning(_REASONED, set()))

    def _shows_inline_reasoning(self, answer: Message) -> bool:
        if self._template.keys & set(REASONING_KEYS):
            return False
        text = self._template.attempt(Conversation([_USER, answer]))
        return MARK in text and text.count(END_OF_REASONING) == 1

    @cached_property
    def _shows_several_calls(self) -> bool:
        calls = [call for name in ("lookup", MARK) for call in _calling(dict, "", name, {"key": "value"})["tool_calls"]]
        calling = self._with_calls({"role": "assistant", "content": "", "tool_calls": calls}, set())
        return MARK in self._template.attempt(Conversation([_USER, calling], [probe_tool("lookup")]))

    @cached_property
    def shows_system(self) -> bool:
        return MARK in self._template.attempt(Conversation([{"role": "system", "content": MARK}, _USER, _ASSISTANT]))

    @cached_property
    def _shows_later_system(self) -> bool:
        probe = [_USER, _ASSISTANT, {"role": "system", "content": MARK}, _USER, _ASSISTANT]
        return MARK in self._template.attempt(Conversation(probe))

    @cached_property
    def _shows_wrapped_tools(self) -> bool:
        return MARK in self._template.attempt(Conversation([_USER, _ASSISTANT], [probe_tool(MARK)]))

    @cached_property
    def _shows_bare_tools(self) -> bool:
        return MARK in self._template.attempt(Conversation([_USER, _ASSISTANT], [probe_tool(MARK)["function"]]))

    @cached_property
    def _call_forms(self) -> dict[type, str | None]:
        """The types in which the template takes arguments, each with the empty content that it needs beside them."""
        forms: dict[type, str | None] = {}
        for form in (dict, str):
            for empty in (None, ""):
                text = self._template.attempt(Conversation([_USER, _calling(form, empty)], [probe_tool("lookup")]))
                # Text that goes through tojson would be quoted twice, and an object printed as it is is not JSON.
                if form is str:
                    is_shown_as_json = _json(_ARGUMENTS) in text
                else:
                    is_shown_as_json = MARK in text and repr(_ARGUMENTS) not in text
                if is_shown_as_json:
                    forms[form] = empty
        if not forms and MARK in self._template.attempt(Conversation([_USER, _calling(dict, "", name=MARK)])):
            return {dict: "", str: ""}  # It prints the call's name, so the arguments are left as they are.
        return forms

    @cached_property
    def _shows_results(self) -> bool:
        return self._shows_result(linked=True)

    @cached_property
    def _needs_links(self) -> bool:
        """Whether the template prints a tool's result only if that has the id and name of its call."""
        return self._shows_results and not self._shows_result(linked=False)

    def _shows_result(self, *, linked: bool) -> bool:
        call = {"type": "function", "function": {"name": "lookup", "arguments": {"key": "value"}}}
        calling = self._with_calls({"role": "assistant", "content": "", "tool_calls": [call]}, set())
        probe = [_USER, calling, {"role": "tool", "content": MARK}, _ASSISTANT]
        return MARK in self._template.attempt(Conversation(_linked(probe) if linked else probe, [probe_tool("lookup")]))


def _without_system(given: list[Message]) -> list[Message]:
    """Each system message as the first paragraph of the user's message that follows it, or as one of its own."""
    messages: list[Message] = []
    after_system = False
    for message in given:
        is_system = message["role"] == "system"
        if after_system and (is_system or message["role"] == "user"):
            message = message | {"content": _joined(messages.pop()["content"], message["content"])}
        messages.append(message | {"role": "user"} if is_system else message)
        after_system = is_system
    return messages


def _with_inline_reasoning(message: Message, remarks: set[str]) -> Message:
    reasoning = message[REASONING_KEYS[0]].strip("\n")
    rest = {key: value for key, value in message.items() if key not in REASONING_KEYS}
    if END_OF_REASONING in message["content"] and reasoning in message["content"]:
        return rest
    remarks.add(remark(CHANGED, "reasoning written as text"))
    return rest | {"content": f"<think>\n{reasoning}\n{END_OF_REASONING}\n\n{message['content']}"}


def _has_trained_reasoning(message: Message) -> bool:
    """Whether it is an answer without calls, not masked, with reasoning in a field or in its content."""
    if message["role"] != "assistant" or "tool_calls" in message or message.get(WEIGHT) == 0:
        return False
    reasoning = message["content"].rpartition(END_OF_REASONING)[0].strip().removeprefix("<think>")
    return bool(message.get(REASONING_KEYS[0]) or reasoning)


def _keeping_reasoning(message: Message, remarks: set[str]) -> Message:
    """The answer with its reasoning in its content, marked so that the template does not cut that off."""
    if message.get(REASONING_KEYS[0]):
        message = _with_inline_reasoning(message, remarks)
    remarks.add(remark(CHANGED, "the last answer's reasoning kept"))
    # A model whose prompt ends with <think> does not write that itself, so its recorded answers may lack it.
    opener = "" if "<think>" in message["content"] else "<think>\n"
    return message | {"content": opener + message["content"], KEEPS_REASONING: True}


def _before_calls(content: str) -> str:
    """Reasoning with no answer after it ends in a blank line, to which a call adds no further one."""
    return content[:-1] if content.endswith(f"{END_OF_REASONING}\n\n") else content


def _one_call_each(given: list[Message]) -> list[Message]:
    """A message for each call. If as many results follow, each comes straight after its call."""
    messages: list[Message] = []
    number = 0
    while number < len(given):
        message = given[number]
        number += 1
        calls = message.get("tool_calls", ())
        if len(calls) < 2:
            messages.append(message)
            continue
        results = given[number : number + len(calls)]
        if [result["role"] for result in results] != ["tool"] * len(calls):
            results = []
        number += len(results)
        by_id = {str(result.get("tool_call_id")): result for result in results}
        if len(by_id) == len(calls) and by_id.keys() == {str(call.get("id")) for call in calls}:
            results = [by_id[str(call.get("id"))] for call in calls]
        later = {"role": message["role"], "content": ""} | ({WEIGHT: message[WEIGHT]} if WEIGHT in message else {})
        for index, call in enumerate(calls):
            messages += [(later if index else message) | {"tool_calls": [call]}, *results[index : index + 1]]
    return messages


def _linked(given: list[Message]) -> list[Message]:
    """Give each call an id, and each result the id and name of its call, where the data has none."""
    messages: list[Message] = []
    names: dict[str, str] = {}
    unanswered: list[str] = []
    for message in given:
        if "tool_calls" in message:
            numbered = enumerate(message["tool_calls"], len(names))
            calls = [{"id": f"call{number:05}"} | call for number, call in numbered]
            names |= {str(call["id"]): call["function"]["name"] for call in calls}
            message = message | {"tool_calls": calls}
            unanswered = [call["id"] for call in calls]
        elif message["role"] == "tool" and unanswered:
            id = message.get("tool_call_id", unanswered.pop(0))
            message = {"tool_call_id": id, "name": names.get(str(id), "")} | message
        messages.append(message)
    return messages


def probe_tool(name: str) -> JsonObject:
    """The description of a tool, for a probe."""
    parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": []}
    return {"type": "function", "function": {"name": name, "description": "Looks up", "parameters": parameters}}


def _calling(form: type, content: str | None, name: str = "lookup", arguments: object = _ARGUMENTS) -> Message:
    """For a probe, an answer that calls a tool with arguments of the type `form`."""
    call = {"id": "call00000", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": content, "tool_calls": [_with_arguments(call, form)]}


def _with_arguments(call: JsonObject, form: type) -> JsonObject:
    """The call with its arguments as an object or as JSON text. Text that is not JSON stays as it is."""
    arguments = call["function"]["arguments"]
    if form is str and not isinstance(arguments, str):
        arguments = _json(arguments)
    elif form is dict and isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = json.loads(arguments)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
