"""--template and --completion: text with {field} for a record's fields."""

import json
import string
from collections.abc import Collection, Mapping
from functools import partial

import xxhash

from wdsbuild.documents import Skip
from wdsbuild.encoders.labels import LABELS, refuse_bad_label
from wdsbuild.encoders.masks import EMPTY_ANSWER, Example, TextRange
from wdsbuild.encoders.own_text import text_of_values
from wdsbuild.errors import BadData, UsageError, listing
from wdsbuild.inputs.picking import field, fold
from wdsbuild.options.layouts import LAYOUT_FIELDS
from wdsbuild.tokenizing.tokenizer import without_surrogates

_SYSTEM_PROMPT = "system_prompt"
_NOT_OWN_TEXT = (*LAYOUT_FIELDS["system"], "system_message", "system_instruction", *LAYOUT_FIELDS["tools"])

_ParsedTemplate = list[tuple[str, str | None]]
"""Each stretch of a template's own text, with the name of the field that follows it, if one does."""


class TemplatePicker:
    """Fills a record's fields into a prompt and a completion. Only the completion is trained, unless `train_all`."""

    advice = "Name the file's own fields in --template and --completion."
    warnings = ()

    def __init__(
        self,
        template: str,
        completion: str | None,
        system_prompt: str | None,
        *,
        train_all: bool,
        allow_special: bool,
        handled_fields: Collection[str],
    ) -> None:
        self._prompt = _parse(template, "--template")
        self._completion = _parse(completion or "", "--completion")
        self._system_prompt = system_prompt
        self._train_all = train_all
        self._allow_special = allow_special
        names = dict.fromkeys(name for _, name in self._prompt + self._completion if name)
        self._names = tuple(names)
        if system_prompt is not None:
            if _SYSTEM_PROMPT not in names:
                raise UsageError("--system-prompt fills {system_prompt}, which --template does not hold. Add it there.")
            del names[_SYSTEM_PROMPT]
        if not names:
            raise UsageError("--template names no field of the records. Write one in braces, such as {question}.")
        self.marks = tuple(names)
        self._own_fields = [name for name in names if fold(name.rpartition(".")[2]) not in _NOT_OWN_TEXT]
        known = {fold(name) for name in (*names, *handled_fields)}
        self._labels = [label for label in LABELS if label not in known]
        self._answer_fields = [name for _, name in self._completion if name]
        used = (column for name in names for column in (name, name.partition(".")[0]))
        self.columns = (*dict.fromkeys(used), *self._labels)
        self.fingerprint = xxhash.xxh3_128_hexdigest(json.dumps([template, completion, system_prompt]).encode())

    def __call__(self, record: object, /) -> Example:
        values = {name: self._value(record, name) for name in self._names}
        literals: list[TextRange] = []
        prompt = self._append("", self._prompt, values, literals)
        text = self._append(prompt, self._completion, values, literals)
        if not text:
            raise Skip("empty")
        if self._has_empty_answer(values):
            raise Skip(EMPTY_ANSWER)
        if isinstance(record, Mapping):
            self._check_labels(record)
        trained = None if self._train_all else ((len(prompt), len(text)),)
        own_text = partial(text_of_values, [values[name] for name in self._own_fields])
        return Example(text, trained, tuple(literals), wrapped=True, make_own_text=own_text)

    def _has_empty_answer(self, values: dict[str, str]) -> bool:
        """Whether the completion names fields, and they hold nothing but white space."""
        return bool(self._answer_fields) and not any(values[name].strip() for name in self._answer_fields)

    def _check_labels(self, record: Mapping[object, object]) -> None:
        """Without a completion, a label such as 0 is taken for a text's class, and only `false` for a verdict."""
        for key, value in record.items():
            if fold(key) in self._labels and (self._completion or fold(value) == "false"):
                refuse_bad_label(key, value)

    def _append(self, text: str, template: _ParsedTemplate, values: dict[str, str], literals: list[TextRange]) -> str:
        """`text` followed by the filled-in `template`. The ranges of the record's values are added to `literals`."""
        for own, name in template:
            text += own
            if name is not None:
                value = without_surrogates(values[name])
                if value and not self._allow_special:
                    literals.append((len(text), len(text) + len(value)))
                text += value
        return text

    def _value(self, record: object, name: str) -> str:
        if name == _SYSTEM_PROMPT and self._system_prompt is not None:
            return self._system_prompt
        if isinstance(record, str):
            record = {"text": record}
        try:
            value = field(record, name)
        except KeyError:
            value = None
        if value is None:
            found = [key for key, item in record.items() if item is not None] if isinstance(record, Mapping) else []
            advice = "Pass --system-prompt" if name == _SYSTEM_PROMPT else "Check --template and --completion"
            raise BadData(f'no "{name}" field (found: {listing(found) or "none"}). {advice}')
        try:
            if isinstance(value, bool | list | dict):
                return json.dumps(value, ensure_ascii=False, default=str)
            return value.decode() if isinstance(value, bytes) else str(value)
        except (ValueError, TypeError, RecursionError):
            raise BadData(f'the "{name}" field cannot be written as text') from None


def _parse(template: str, flag: str) -> _ParsedTemplate:
    advice = "Write {field} for a field, and {{ or }} for a brace."
    try:
        parsed = list(string.Formatter().parse(without_surrogates(template)))
    except ValueError:
        raise UsageError(f"{flag} has a brace without its partner. {advice}") from None
    for _, name, format, conversion in parsed:
        if name == "" or format or conversion:
            raise UsageError(f"{flag} has braces that hold something other than a field's name. {advice}")
    return [(own, name) for own, name, _, _ in parsed]
