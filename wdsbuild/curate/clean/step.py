"""The step that runs the cleaners of --clean and --tag on records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from wdsbuild.curate.carried import with_notes
from wdsbuild.curate.clean import pieces
from wdsbuild.curate.clean.base import Cleaner
from wdsbuild.errors import BadData
from wdsbuild.fingerprints import digest
from wdsbuild.long_text import Text
from wdsbuild.read.batch import Batch, Step, merge_attributes
from wdsbuild.read.documents import FILTERED, Skip, Tally
from wdsbuild.read.mappers import TextMapper, child, fold, value_at
from wdsbuild.read.parser import BLOCKLIST

_URL_FIELDS = ("url", "host", "metadata.url", "meta.url")
"""The first that a record has is used. Any of them counts as `url`, which some record must have."""


class Use(NamedTuple):
    """A cleaner, and what is done with its findings."""

    name: str
    cleaner: Cleaner
    is_tag: bool


@dataclass(frozen=True)
class Clean(Step):
    """Runs each cleaner on the pages that those before it have left.

    A tag sees a text as if the tags before it had rewritten it too. A --clean never sees what a tag has done.
    """

    uses: tuple[Use, ...]
    identifier: Cleaner | None
    """Gives the languages, if a cleaner needs them and `language` is not among the `uses`."""
    text_key: str
    on_records = True
    option = BLOCKLIST

    @property
    def fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.optional_fields[:1]

    @property
    def optional_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return _URL_FIELDS if any(use.cleaner.needs_urls for use in self.uses) else ()

    @property
    def attributes(self) -> dict[str, str]:
        return merge_attributes([use.cleaner.attributes for use in self.uses])

    @property
    def fingerprint(self) -> str:
        uses = [(use.name, use.cleaner.fingerprint, use.is_tag) for use in self.uses]
        return digest(uses, self.identifier and self.identifier.fingerprint)

    def __call__(self, batch: Batch, /) -> Batch:
        # A record without a text is dropped here, since a transform could give it one that was never cleaned.
        only_tags = all(use.is_tag for use in self.uses)
        text_of = self._text_or_none if only_tags else TextMapper(self.text_key)
        needs_urls = bool(self.fields)
        batch, found = batch.apply(lambda record: (text_of(record), _url_of(record) if needs_urls else None))
        given = {index: text for index, (text, _) in enumerate(found) if text is not None}
        urls = [url for _, url in found]
        if any(urls):
            batch = with_notes(batch, Tally(found_fields=list(self.fields)))
        cleaned, attributes, details = self._run(given, urls)

        records = list(batch.records)
        for index, text in cleaned.items():
            if text is not given[index]:
                records[index] = _with_text(records[index], self.text_key, text)
        batch = replace(batch, records=records, contents=[])
        for name in self.attributes:
            batch = batch.with_attribute(name, list(map(attributes.get(name, {}).get, range(len(records)))))
        return batch.drop(list(details), FILTERED, list(details.values()))

    def _run(
        self, texts: Mapping[int, Text], urls: Sequence[str | None]
    ) -> tuple[dict[int, Text], dict[str, dict[int, object]], dict[int, str]]:
        """By index: the texts that are left, each attribute's values, and why the other pages were dropped."""
        cleaned = dict(texts)
        for_tags = dict(texts)
        attributes: dict[str, dict[int, object]] = {}
        details = {}
        for name, cleaner, is_tag in self.uses:
            left = list(cleaned)
            if not left:
                break
            if cleaner.needs_languages and "language" not in attributes:
                assert self.identifier is not None
                identified = pieces.run(self.identifier, [texts[index] for index in left], (), ())
                attributes["language"] = dict(zip(left, identified.attributes["language"]))
            languages = [attributes["language"][index] for index in left] if cleaner.needs_languages else []
            own_urls = [urls[index] for index in left] if cleaner.needs_urls else []
            seen = [(for_tags if is_tag else cleaned)[index] for index in left]
            results = pieces.run(cleaner, seen, cast(list[str | None], languages), own_urls)

            attributes |= {attribute: dict(zip(left, values)) for attribute, values in results.attributes.items()}
            for index, before, text, failure in zip(left, seen, results.texts, results.failures):
                if failure and not is_tag:
                    details[index] = f"{name}: {failure}"
                    del cleaned[index]
                elif text != before:
                    for_tags[index] = text
                    if not is_tag:
                        cleaned[index] = text
        return cleaned, attributes, details

    def _text_or_none(self, record: object) -> Text | None:
        try:
            return TextMapper(self.text_key)(record)
        except (Skip, BadData):
            return None


def _url_of(record: object) -> str | None:
    values = (value_at(record, name) for name in _URL_FIELDS)
    return next((value for value in values if value and isinstance(value, str)), None)


def _with_text(record: object, path: str, text: Text) -> object:
    """A copy of a record, with `text` where TextMapper found the old one."""
    if not isinstance(record, Mapping):
        return text
    try:
        return _replaced(record, path.split("."), text)
    except KeyError:
        return _replaced(record, [path], text)


def _replaced(value: object, keys: Sequence[str], text: Text) -> object:
    if not keys:
        return text
    key, *further = keys
    inner = _replaced(child(value, key), further, text)
    if isinstance(value, Mapping):
        spelled = key if key in value else next(name for name in value if fold(name) == fold(key))
        return {**value, spelled: inner}
    items = list(cast(Sequence[object], value))
    items[int(key)] = inner
    return items
