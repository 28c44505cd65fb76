"""`language`: identifies each page's language with CLD2, whose model is part of the library.

CLD2 was chosen for its accuracy and speed on 838 whole real pages of 300 characters or more, in 51 languages:

    identifier                        right language    right on "English or not"    ms for 6 kB, one x86 core
    pycld2 0.42                       98.6%             99.8%                        0.19
    py3langid 0.4                     98.2%             99.6%                        2.7
    cld3-py 3.1, first 1,000 bytes    96.1%             98.8%                        0.31
    resiliparse 2.1                   92.2%             96.5%                        0.03

519 of the pages are English. A page's label is what the first two agree on, which favours them. The other pages are
model-labelled, and 14 mixed ones are left out.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from wdsbuild.curate.clean.base import Cleaner, Findings, Pages
from wdsbuild.errors import UsageError, require
from wdsbuild.read.documents import CONTAMINATED, FILTERED, Tally
from wdsbuild.read.remarks import of_kind

THRESHOLD = 0.5
"""A page has a language only if at least this share of its text is in it.

Of the measured pages that CLD2 gets right, 0.5 loses 2, where 0.65 would lose 25.
"""
UNKNOWN = "unknown"
"""The failure of a page that has none. That of any other page is its language."""

_FATES_OF_TEXTS = (FILTERED, "too_short", CONTAMINATED, "over_limit")
"""A record that was skipped for any other reason had no text."""

_ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "xx-Bugi": "bug", "xx-Goth": "got", "un": None, "zzp": None}
"""For those of CLD2's codes that ISO 639 lacks or has withdrawn. "zzp" is Pig Latin."""
_OTHER_SPELLINGS = {"nb": "no", "fil": "tl", "jp": "ja", "cn": "zh", "cz": "cs", "ua": "uk", "gr": "el", "dk": "da"}

_NONCHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_REFUSED = re.compile(f"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]")
"""The characters for which CLD2 refuses a whole text."""

_EXCERPTS = 4
_EXCERPT_CHARACTERS = 1000
"""Judging by excerpts, and not by the whole text, changed the language of 2 in 1,292 real pages."""


@dataclass(frozen=True)
class Language(Cleaner):
    wanted: tuple[str, ...] = ()
    """The ISO 639 codes of the pages that pass. If it is empty, all pass."""

    @classmethod
    def of(cls, codes: Collection[str]) -> "Language":
        """Refuses a code that no page could get."""
        cld2 = _cld2()
        by_name = dict(cld2.LANGUAGES)
        known = {name.lower(): _iso_code(by_name[name]) for name in cld2.DETECTED_LANGUAGES}
        for code in codes:
            if code.lower() not in known.values():
                raise UsageError(f"language={code} is no language that can be identified. {_hint(code.lower(), known)}")
        return cls(tuple(sorted({code.lower() for code in codes})))

    @property
    def attributes(self) -> dict[str, str]:
        return {"language": "text", "language_score": "number"}

    @property
    def fingerprint(self) -> str:
        from importlib.metadata import version  # Only here, since importing it takes time.

        return f"pycld2 {version('pycld2')} {THRESHOLD} {_EXCERPTS}x{_EXCERPT_CHARACTERS} {self.wanted}"

    def __call__(self, pages: Pages, /) -> Findings:
        cld2 = _cld2()
        found = [_identify(cld2, _excerpts(text)) for text in pages.texts]
        languages = [code if score >= THRESHOLD else None for code, score in found]
        failures = [None if code in self.wanted else code or UNKNOWN for code in languages] if self.wanted else []
        return Findings({"language": languages, "language_score": [score for _, score in found]}, failures)


def on_languages(inputs: str, tally: Tally) -> Iterator[str]:
    """If `language` dropped most of the texts of `inputs`: which languages they are in, and how to keep them."""
    found = Counter(of_kind(tally.filtered, "language"))
    texts = tally.read - sum(count for reason, count in tally.skipped.items() if reason not in _FATES_OF_TEXTS)
    if found.total() * 2 <= texts:
        return
    commonest = ", ".join(f"{count:,} {code}" for code, count in found.most_common(5))
    code = next((code for code, _ in found.most_common() if code != UNKNOWN), None)
    naming = f"list every language that you want, as in --clean language={code}, which keeps no other. Or keep all with"
    remedy = naming if code else "pass"
    unknown = " A very short or mixed text has no known language." if found.most_common(1)[0][0] == UNKNOWN else ""
    yield (
        f"--clean dropped {found.total():,} of the {texts:,} texts of {inputs} for their language (the commonest: "
        f"{commonest}).{unknown} To keep those, {remedy} a bare --clean language."
    )


def _cld2() -> Any:
    return require("pycld2", "Identifying languages for --clean or --tag", "web")


def _excerpts(text: str) -> str:
    """A short text whole, and of a long one the middle of each of its equal parts. That halves the time on web text."""
    part = len(text) // _EXCERPTS
    if part <= _EXCERPT_CHARACTERS:
        return text
    starts = range((part - _EXCERPT_CHARACTERS) // 2, _EXCERPTS * part, part)
    return "\n".join(text[start : start + _EXCERPT_CHARACTERS] for start in starts)


def _identify(cld2: Any, text: str) -> tuple[str | None, float]:
    """The main language of a text, and the share of the text that is in it."""
    try:
        _, _, languages = cld2.detect(text, isPlainText=True)
    except cld2.error:
        _, _, languages = cld2.detect(_REFUSED.sub(" ", text), isPlainText=True)
    percents: dict[str, int] = {}
    for _, own_code, percent, _ in languages:  # Simplified and traditional Chinese add up.
        if code := _iso_code(own_code):
            percents[code] = percents.get(code, 0) + percent
    main = max(percents, key=percents.__getitem__, default=None)
    return main, percents[main] / 100 if main else 0.0


def _iso_code(code: str) -> str | None:
    """None also for "xx-Runr" and its like, which name only a script."""
    return _ISO_CODES.get(code, None if code.startswith("xx") else code)


def _hint(code: str, known: Mapping[str, str | None]) -> str:
    """`known` has the codes by their languages' English names."""
    start = re.split("[-_]", code)[0]
    meant = known.get(code) or _OTHER_SPELLINGS.get(start) or _ISO_CODES.get(start) or start
    if meant in known.values():
        return f"Did you mean language={meant}?"
    codes = sorted(filter(None, set(known.values())))
    return f"Give ISO 639 codes, as in language=en,de. These are known: {' '.join(codes)}."
