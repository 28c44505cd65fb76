"""--template and --completion: text with {field} for a record's fields."""

import json
import string
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import xxhash

from wdsbuild.encode.labels import LABELS, refuse_bad_label
from wdsbuild.encode.masks import EMPTY_ANSWER, Example, TextRange
from wdsbuild.encode.own_text import text_of_values
from wdsbuild.encode.tokenizing.tokenizer import without_surrogates
from wdsbuild.errors import BadData, UsageError, listing
from wdsbuild.options.layouts import LAYOUT_FIELDS
from wdsbuild.read.documents import Skip
from wdsbuild.read.mappers import field, fold, is_null

_SYSTEM_PROMPT = "system_prompt"
_JSON = "json"
"""The format, as in {calls:json}, which says that a list or an object is meant to be written as JSON."""
_NOT_OWN_TEXT = (*LAYOUT_FIELDS["system"], "system_message", "system_instruction", *LAYOUT_FIELDS["tools"])

_ParsedTemplate = list[tuple[str, str | None, str | None]]
"""Each stretch of a template's own text, with the name and format of the field that follows it, if one does."""


class TemplateMapper:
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
        names = dict.fromkeys(name for _, name, _ in self._prompt + self._completion if name)
        self._json_fields = {name for _, name, format in self._prompt + self._completion if format}
        self._names = tuple(names)
        if system_prompt is not None:
            if _SYSTEM_PROMPT not in names:
                raise UsageError("--system-prompt fills {system_prompt}, which --template does not hold. Add it there.")
            del names[_SYSTEM_PROMPT]
        if not names:
            raise UsageError("--template names no field of the records. Write one in braces, such as {question}.")
        self.expected_fields = tuple(names)
        self._own_fields = [name for name in names if fold(name.rpartition(".")[2]) not in _NOT_OWN_TEXT]
        known = {fold(name) for name in (*names, *handled_fields)}
        self._labels = [label for label in LABELS if label not in known]
        self._answer_fields = [name for _, name, _ in self._completion if name]
        used = (column for name in names for column in (name, name.partition(".")[0]))
        self.columns = (*dict.fromkeys(used), *self._labels)
        self.fingerprint = xxhash.xxh3_128_hexdigest(json.dumps([template, completion, system_prompt]).encode())

    def __call__(self, record: object, /) -> Example:
        given = {name: self._value(record, name) for name in self._names}
        self._refuse_tables(given)
        values = {name: _written(name, value) for name, value in given.items()}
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
        """Refuse an answer that is labelled bad. Without a completion, only `false` says so, as 0 may be a class."""
        for key, value in record.items():
            if fold(key) in self._labels and (self._completion or fold(value) == "false"):
                refuse_bad_label(key, value)

    def _append(self, text: str, template: _ParsedTemplate, values: dict[str, str], literals: list[TextRange]) -> str:
        """`text` followed by the filled-in `template`. The ranges of the record's values are added to `literals`."""
        for own, name, _ in template:
            text += own
            if name is not None:
                value = without_surrogates(values[name])
                if value and not self._allow_special:
                    literals.append((len(text), len(text) + len(value)))
                text += value
        return text

    def _value(self, record: object, name: str) -> object:
        if name == _SYSTEM_PROMPT and self._system_prompt is not None:
            return self._system_prompt
        if isinstance(record, str):
            record = {"text": record}
        try:
            value = field(record, name)
        except KeyError:
            value = None
        if is_null(value):
            found = [key for key, item in record.items() if not is_null(item)] if isinstance(record, Mapping) else []
            advice = "Pass --system-prompt" if name == _SYSTEM_PROMPT else "Check --template and --completion"
            raise BadData(
                f'no "{name}" field (found: {listing(found) or "none"}). {advice}. Null and NaN count as no field: '
                "fill them in with --transform"
            )
        return value

    def _refuse_tables(self, values: dict[str, object]) -> None:
        """Refuse values that are probably many records or turns, unless the template asks for them as JSON."""
        unasked = {name: values[name] for name in self.expected_fields if name not in self._json_fields}
        nested = {name: value for name, value in unasked.items() if isinstance(value, list | tuple | Mapping)}
        if not nested:
            return
        if len(nested) == len(self.expected_fields) and _are_columns(list(nested.values())):
            raise BadData(
                f"the record looks like a whole table, with a column in {listing(nested)}. Save it as JSON Lines, as "
                f'with to_json(orient="records", lines=True) in pandas. If it is one example, {_as_json(nested)}'
            )
        for name, value in nested.items():
            if not isinstance(value, Mapping) and any(isinstance(item, Mapping) for item in value):
                raise BadData(
                    f'"{name}" is a list of objects, not text. For a conversation, pass --chat. Otherwise name one '
                    f"value, as in {{{name}.0.KEY}}, or {_as_json([name])}"
                )


def _are_columns(values: list[Any]) -> bool:
    """Whether they are lists of one length, or objects whose keys label the same rows."""
    rows = {frozenset(value) if isinstance(value, Mapping) else len(value) for value in values}
    if len(rows) > 1 or not values[0]:
        return False
    return len(values) > 1 or not isinstance(values[0], Mapping) or all(str(key).isdecimal() for key in values[0])


def _as_json(names: Collection[str]) -> str:
    return f"write {{{next(iter(names))}:{_JSON}}} to train it as JSON"


def _written(name: str, value: object) -> str:
    """A field's value as text."""
    try:
        if isinstance(value, bool | list | tuple | dict):
            text = json.dumps(value, ensure_ascii=False, default=str)
            if "NaN" in text:
                with_nulls = json.loads(text, parse_constant=lambda word: None if word == "NaN" else float(word))
                return json.dumps(with_nulls, ensure_ascii=False)
            return text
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
        if name == "" or format not in (None, "", _JSON) or conversion:
            raise UsageError(f"{flag} has braces that hold something other than a field's name. {advice}")
    return [(own, name, format) for own, name, format, _ in parsed]
