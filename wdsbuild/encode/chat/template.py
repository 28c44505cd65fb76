"""Chat templates: where they are found, and how a conversation is handed to one."""

import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wdsbuild import storage
from wdsbuild.encode.chat.conversations import Conversation
from wdsbuild.encode.chat.messages import END_OF_REASONING, KEEPS_REASONING, ContentParts, Message
from wdsbuild.encode.tokenizing.files import CHAT_TEMPLATE, TOOL_TEMPLATE
from wdsbuild.encode.tokenizing.vocabulary import Vocabulary
from wdsbuild.errors import BadData, Error, NotFoundError, UsageError, first_line, listing
from wdsbuild.read.remarks import CHANGED, remark

# A string that is put into a conversation, to see whether and where the template prints it.
# Digits pass through every filter unchanged. With its only 9 in front, two copies of the mark cannot overlap.
MARK = "9170483526081734"
_HIDDEN_END = f"{MARK}6"  # Takes the place of END_OF_REASONING, where the template would cut an answer there.

_CALL = {"id": "call00000", "type": "function", "function": {"name": "lookup", "arguments": {"key": "value"}}}
_QUESTION = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": "Answer"}
_PROBES: dict[str, tuple[list[Message], Message, list[Message]]] = {
    "system": ([], {"role": "system"}, [_QUESTION, _ANSWER]),
    "user": ([], {"role": "user"}, [_ANSWER]),
    "assistant": ([_QUESTION], {"role": "assistant"}, []),
    "tool": (
        [_QUESTION, {"role": "assistant", "content": "", "tool_calls": [_CALL]}],
        {"role": "tool", "tool_call_id": "call00000", "name": "lookup"},
        [_ANSWER],
    ),
}
"""For each role, a conversation round a message that lacks its content."""


class NoTemplate(UsageError):
    pass


@dataclass(frozen=True)
class ChatTemplate:
    """The Jinja `text` of a template, and its `variables`: the special tokens, and any that the user sets."""

    text: str
    variables: dict[str, object]

    @property
    def has_generation_tags(self) -> bool:
        return OPENS in self.used_variables

    @property
    def used_variables(self) -> set[str]:
        return variables_of(self.text)

    @property
    def keys(self) -> frozenset[str]:
        """The names by which it may look up a message's field."""
        return keys_of(self.text)

    def render(self, conversation: Conversation, *, prompt: bool = False, tags: tuple[str, str] = ("", "")) -> str:
        """The conversation as text. Raises BadData if the template refuses it.

        `prompt` adds the generation prompt. `tags` are printed for {% generation %} and {% endgeneration %}.
        """
        messages = conversation.messages
        if messages and KEEPS_REASONING in messages[-1]:
            answer = {key: value for key, value in messages[-1].items() if key != KEEPS_REASONING}
            answer["content"] = answer["content"].replace(END_OF_REASONING, _HIDDEN_END)
            text = self.render(conversation.with_messages([*messages[:-1], answer]), prompt=prompt, tags=tags)
            return text.replace(_HIDDEN_END, END_OF_REASONING)
        if self._needing_parts or any(type(message["content"]) is ContentParts for message in messages):
            messages = [_in_parts(message) if self._wants_parts(message) else message for message in messages]
        return self._render(conversation.with_messages(messages), prompt, tags)

    def attempt(self, conversation: Conversation, *, prompt: bool = False) -> str:
        """The rendering, or nothing if the template refuses."""
        try:
            return self.render(conversation, prompt=prompt)
        except BadData:
            return ""

    def changes_of_form(self, messages: list[Message]) -> Iterator[str]:
        """A remark wherever `render` passes content in another form than it came in."""
        for message in messages:
            came_in_parts = type(message["content"]) is ContentParts
            if (came_in_parts or self._needing_parts) and self._wants_parts(message) != came_in_parts:
                yield remark(CHANGED, "parts of content joined" if came_in_parts else "content passed as a part")

    def _render(self, conversation: Conversation, prompt: bool = False, tags: tuple[str, str] = ("", "")) -> str:
        names = {
            "documents": None,
            **self.variables,
            "messages": conversation.messages,
            "tools": conversation.tools,
            "add_generation_prompt": prompt,
            OPENS: tags[0],
            CLOSES: tags[1],
        }
        try:
            return compiled(self.text).render(names)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise BadData(f"the chat template refuses this conversation: {first_line(error)}") from None

    def _wants_parts(self, message: Message) -> bool:
        role = message["role"] if message["role"] in _PROBES else "user"
        return role in (self._taking_parts if type(message["content"]) is ContentParts else self._needing_parts)

    @cached_property
    def _taking_parts(self) -> set[str]:
        """The roles whose content the template takes as a list of parts."""
        return {role for role in _PROBES if self._shows(role, ContentParts.of([MARK]))}

    @cached_property
    def _needing_parts(self) -> set[str]:
        """The roles whose content it takes in no other form."""
        return {role for role in _PROBES if not self._shows(role, MARK) and self._shows(role, ContentParts.of([MARK]))}

    def _shows(self, role: str, content: str) -> bool:
        """Whether it prints this content as text, while the other messages are in either form."""
        before, message, after = _PROBES[role]
        message = message | {"content": content}
        own = _in_parts(message) if isinstance(content, ContentParts) else message
        for probe in ([*before, own, *after], [*map(_in_parts, before), own, *map(_in_parts, after)]):
            try:
                text = self._render(Conversation(probe))
            except BadData:
                continue
            if MARK in text:
                return not re.search(rf"""text['"]?: ?\S*{MARK}""", text)  # Else it has printed the list itself.
        return False


def _in_parts(message: Message) -> Message:
    content = message["content"]
    if content is None:
        return message
    texts = content.texts if isinstance(content, ContentParts) else [content]
    return message | {"content": [{"type": "text", "text": text} for text in texts]}


def load_templates(
    vocabulary: Vocabulary, file: str | None, given_variables: Mapping[str, object]
) -> tuple[ChatTemplate, ChatTemplate]:
    """The templates for conversations without tools and with them. Most tokenizers have one for both."""
    texts = _own_texts(vocabulary) if file is None else {"default": _read(file)}
    if not isinstance(texts.get("default"), str):
        raise NoTemplate(
            f"The tokenizer {vocabulary.name} has no chat template. "
            "Use an instruction-tuned model's tokenizer, --chat-template FILE, or --template in place of --chat."
        )
    variables = {**_variables(vocabulary), **given_variables}
    default, for_tools = (str(texts.get(name, texts["default"])) for name in ("default", "tool_use"))
    for text in (default, for_tools):
        where = f"The chat template {file or f'of {vocabulary.name}'}"
        try:
            compiled(text)
        except TemplateSyntaxError as error:
            raise Error(f"{where}, line {error.lineno}: {first_line(error)}.") from None
        except (SyntaxError, RecursionError) as error:
            raise Error(f"{where} cannot be compiled: {first_line(error)}.") from None
        if "eos_token" not in variables and re.search(r"\beos_token\b", text):
            raise Error(f"{where} uses eos_token, but {vocabulary.name} names none. Write the token into the template.")
    return ChatTemplate(default, variables), ChatTemplate(for_tools, variables)


def _own_texts(vocabulary: Vocabulary) -> dict[str, object]:
    if CHAT_TEMPLATE in vocabulary.files:
        files = {"default": CHAT_TEMPLATE, "tool_use": TOOL_TEMPLATE}
        return {
            name: _decoded(vocabulary.files[file], file) for name, file in files.items() if file in vocabulary.files
        }
    given = vocabulary.config.get("chat_template")
    if isinstance(given, list):
        return {str(entry.get("name")): entry.get("template") for entry in given if isinstance(entry, dict)}
    return given if isinstance(given, dict) else {"default": given}


def _read(file: str) -> str:
    try:
        return _decoded(storage.read(storage.absolute(file)), file)
    except NotFoundError:
        raise UsageError(f"--chat-template takes a Jinja file, and there is none at {file!r:.200}.") from None


def _decoded(data: bytes, file: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"The chat template {file} is not UTF-8 text. Save it as UTF-8.") from None


def _variables(vocabulary: Vocabulary) -> dict[str, str]:
    """The special tokens, by the names that the tokenizer's files give them."""
    extra = vocabulary.config.get("extra_special_tokens")
    named = vocabulary.config | (extra if isinstance(extra, dict) else {})
    tokens = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in named.items()
        if name.endswith("_token")
    }
    return {name: token for name, token in tokens.items() if isinstance(token, str)} | vocabulary.roles


# Jinja's sandbox, with the names, tags and filters that `transformers` gives a chat template.


TODAY = datetime(2025, 1, 1)
"""The date that a template is told, so that a build gives the same bytes on any day."""

OPENS = "generation_opens"
CLOSES = "generation_closes"
"""The variables that {% generation %} and {% endgeneration %} print."""

_DICT_ATTRIBUTES = frozenset(dir(dict))
_SAFE_ATTRIBUTES: dict[type, set[str]] = {
    LoopContext: {"first", "last", "index", "index0"},
    dict: {"get", "items"},
    str: {"startswith", "endswith", "split", "strip", "lstrip", "rstrip"},
}


@functools.cache
def compiled(text: str) -> Template:
    template = _environment().from_string(text)
    template.globals = dict(template.globals)  # Each rendering copies them, which is slow from Jinja's ChainMap.
    return template


@functools.cache
def variables_of(text: str) -> set[str]:
    """The names that a template takes from its caller."""
    return meta.find_undeclared_variables(_environment().parse(text))


@functools.cache
def keys_of(text: str) -> frozenset[str]:
    """The names by which a template may look a field up."""
    tree = _environment().parse(text)
    constants = {node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)}
    return frozenset(constants | {node.attr for node in tree.find_all(nodes.Getattr)})


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: object, attribute: str) -> object:
        """The same as Jinja's, but quick for the look-ups that templates make all the time."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in _SAFE_ATTRIBUTES.get(type(obj), ()):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


class _GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        opens, closes = (nodes.Output([nodes.Name(name, "load")]) for name in (OPENS, CLOSES))
        return [opens, nodes.Scope(body), closes]


@functools.cache
def _environment() -> _Sandbox:
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols])
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise, strftime_now=lambda format: TODAY.strftime(format))
    # These would make builds differ.
    del environment.filters["random"], environment.globals["lipsum"]
    return environment


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The `tojson` of transformers. Unlike Jinja's own, it neither escapes HTML nor sorts keys by default."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


# Warnings and refusals for a chat template that does not suit the tokenizer or the options.


_MARKER = re.compile(r"<[^<>\s]*[|\uff5c_][^<>\s]*>|</?s>|<[be]os>")
_EXCHANGE = Conversation([{"role": "user", "content": MARK}, {"role": "assistant", "content": "Answer"}])


def warnings_about(template: ChatTemplate, vocabulary: Vocabulary) -> list[str]:
    """Warn if a tokenizer's own template has markers that are no tokens. Zephyr's model learned them as text."""
    lacking = _lacking_markers(template, vocabulary)
    return [f"{lacking} They are spelled out as text, as in transformers."] if lacking else []


def fault_of_markers(template: ChatTemplate, vocabulary: Vocabulary) -> str | None:
    """For a template that --chat-template names: why it seems to be another tokenizer's, if it does."""
    lacking = _lacking_markers(template, vocabulary)
    return lacking and (
        f"{lacking} Pass the --tokenizer that the template was written for, or add those tokens. To train them as "
        f"text, save the template as {CHAT_TEMPLATE} in the tokenizer's folder, and leave --chat-template out."
    )


def fault_of_variables(templates: Sequence[ChatTemplate], given: Collection[str]) -> str | None:
    """Which of the names that --template-var sets would have no effect, if any."""
    used = {name for template in templates for name in template.used_variables}
    unused = [name for name in given if name not in used]
    if not unused:
        return None
    return f"The chat template has no variable {listing(unused)}. Mend the name in --template-var, or leave it out."


def _lacking_markers(template: ChatTemplate, vocabulary: Vocabulary) -> str | None:
    """A sentence that names the template's markers that are no tokens. The tokenizer `bytes` spells out any marker."""
    _, _, after_question = template.attempt(_EXCHANGE).partition(MARK)
    lacking = [marker for marker in dict.fromkeys(_MARKER.findall(after_question)) if marker not in vocabulary.ids]
    if not (lacking and vocabulary.files):
        return None
    return f"The chat template writes {listing(lacking)}, which the tokenizer {vocabulary.name} has no token for."
