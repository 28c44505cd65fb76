"""The rule sets gopher, c4 and fineweb: each threshold, other languages, and equality with the obvious version."""

import itertools
import random
import string
import tracemalloc

import pytest

from tests.curation import slow_rules
from wdsbuild.curate.clean import gopher, rules
from wdsbuild.curate.clean.base import Pages
from wdsbuild.curate.clean.c4 import C4
from wdsbuild.curate.clean.fineweb import FineWeb
from wdsbuild.curate.clean.gopher import Gopher
from wdsbuild.curate.clean.tokens import Tokens


def failure(rule_set, text, language="en"):
    found = rule_set()(Pages([text], [language]))
    assert found.attributes == {rule_set.name: found.failures}
    return found.failures[0]


def words(count, length=5, first="w"):
    """Words that all differ."""
    endings = itertools.product(string.ascii_lowercase, repeat=length - 1)
    return [first + "".join(ending) for ending in itertools.islice(endings, count)]


def prose(count, length=5):
    """That many words, two of them stop words."""
    return " ".join(["the", "and", *words(count - 2, length)])


def padded(text, characters):
    """The text, with prose after it up to an exact length."""
    return f"{text} {prose(characters)}"[: characters - 1] + "Z"


def lines(count, start="", end="", first="l", each=9):
    distinct = words(count * each, first=first)
    return [start + " ".join(distinct[at : at + each]) + end for at in range(0, len(distinct), each)]


def page(*parts):
    return "\n".join(parts)


def with_copies(part, copies, others, separator):
    return separator.join([part] * (copies + 1) + lines(others - 1) + [prose(60)])


def with_ngram(n, times, characters):
    """An n-gram of five-letter words that many times, in a page of that length."""
    return padded(" ".join(f"{' '.join(words(n, first='n'))} {gap}" for gap in words(times, first="g")), characters)


def with_duplicate_ngrams(n, characters):
    """Thirty n-grams of five-letter words, each twice, in a page of that length."""
    ngrams = lines(30, each=n) * 2
    return padded(" ".join(map(" ".join, zip(ngrams, words(60, first="g"), strict=True))), characters)


LONG = "x".ljust(100)  # Long as a line, but short as a token.
GOPHER_THRESHOLDS = {
    "duplicate paragraphs": [with_copies("x", copies, 6, "\n\n") for copies in (3, 4)],
    "duplicate lines": [with_copies("x", copies, 6, "\n") for copies in (3, 4)],
    "text in duplicate paragraphs": [padded(f"{LONG}\n\na\n\n{LONG}\n\n", size) for size in (500, 499)],
    "text in duplicate lines": [padded(f"{LONG}\na\n{LONG}\n", size) for size in (500, 499)],
    "one 2-gram dominates": [with_ngram(2, 20, size) for size in (1100, 1099)],
    "one 3-gram dominates": [with_ngram(3, 18, size) for size in (1700, 1699)],
    "one 4-gram dominates": [with_ngram(4, 16, size) for size in (2300, 2299)],
    "duplicate 5-grams": [with_duplicate_ngrams(5, size) for size in (5000, 4999)],
    "duplicate 6-grams": [with_duplicate_ngrams(6, size) for size in (6429, 6428)],
    "duplicate 7-grams": [with_duplicate_ngrams(7, size) for size in (8077, 8076)],
    "duplicate 8-grams": [with_duplicate_ngrams(8, size) for size in (10_000, 9999)],
    "duplicate 9-grams": [with_duplicate_ngrams(9, size) for size in (12_273, 12_272)],
    "duplicate 10-grams": [with_duplicate_ngrams(10, size) for size in (15_000, 14_999)],
    "too few words": [prose(50), prose(49) + " !"],
    "too many words": [prose(100_000), prose(100_001)],
    "words too short": [prose(60, 3), prose(60, 3) + " ab"],
    "words too long": [prose(60, 10) + " " + "x" * length for length in (24, 25)],
    "too many hash signs": [
        prose(count) + " #" + "".join(f" {w}#x" for w in words(9, first="h")) for count in (90, 89)
    ],
    "too many ellipses": [" ".join(lines(10, end="...", each=1)) + " " + prose(count) for count in (80, 79)],
    "too many bullet lines": [page(*lines(count, start="• "), prose(20)) for count in (9, 10)],
    "too many lines end in an ellipsis": [page(*lines(3, end="…"), *lines(n, first="m"), prose(9)) for n in (6, 5)],
    "too few tokens with letters": [" ".join([prose(count), *map(str, range(20))]) for count in (80, 79)],
    "too few stop words": [prose(60), prose(60).replace("and", "the")],
}
FINEWEB_THRESHOLDS = {
    "too few lines end in punctuation": [page(*lines(3, end="."), *lines(count, first="m")) for count in (22, 23)],
    "too many short lines": [page(*lines(67, end=".", each=5), *lines(n, end="!?", each=5)) for n in (33, 32)],
    "text in duplicate lines": [page("Read this.", "Read this.", *lines(2), "x" * n + ".") for n in (873, 872)],
    "too many line feeds": [prose(9) + "." + "\n" * count for count in (3, 4)],
}


@pytest.mark.parametrize(
    "rule_set, rule", [(Gopher, rule) for rule in GOPHER_THRESHOLDS] + [(FineWeb, rule) for rule in FINEWEB_THRESHOLDS]
)
def test_a_page_passes_at_each_threshold_and_fails_just_past_it(rule_set, rule):
    at, past = {Gopher: GOPHER_THRESHOLDS, FineWeb: FINEWEB_THRESHOLDS}[rule_set][rule]
    assert (failure(rule_set, at), failure(rule_set, past)) == (None, rule)


FIVE = "It rained. We stayed in! Did you? They left.\nNobody came back"


@pytest.mark.parametrize(
    "line, kept",
    [
        ("  three words stay ", "three words stay"),
        ("two words", None),
        ("a long " + "x" * 1000, "a long " + "x" * 1000),
        ("a long " + "x" * 1001, None),
        ("It is[1] so[citation needed], truly[edit][] [sic]", "It is so, truly [sic]"),
        ("Enable JavaScript { now", None),
        ("lorem ipsum", None),
        ("Read our Privacy Policy", None),
        ("This site uses cookies", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_c4_rewrites_lines(line, kept):
    found = C4()(Pages([page(FIVE, line)], ["en"]))
    assert (found.failures, found.texts) == ([None], [page(FIVE, kept) if kept else FIVE])


@pytest.mark.parametrize(
    "text, rule",
    [
        (FIVE.replace("?", ","), "too few sentences"),
        ("Mr. J. Doe paid 3.50 at example.org, e.g. today... in the U.S. One. Two. Three.", "too few sentences"),
        (page(FIVE, "Lorem Ipsum in javascript"), "lorem ipsum"),
        (page(FIVE, "terms of use {"), "curly bracket"),
    ],
)
def test_c4_drops_pages(text, rule):
    assert failure(C4, text) == rule


@pytest.mark.parametrize(
    "spaced",
    [
        "It|'s| |well|-|known|,| |(|e.g.| |AT&T|)|...",
        "$|1,000.50| |at| |10:30|,| |24/7|!",
        "and|/|or| |end|.|Next",
        "(|https://example.org/a-b?c=d|)|.",
    ],
)
def test_tokens_are_cut_as_spacy_cuts_them(spaced):
    expected = [token for token in spaced.split("|") if token != " "]
    assert Tokens([spaced.replace("|", "")]).lengths.tolist() == list(map(len, expected))


PROSE = {
    "de": "Die Bezirksverordnetenversammlung beriet gestern über Hochwasserschutzmaßnahmen. Anwohnerinnen befürchten, "
    "dass langwierige Genehmigungsverfahren alles verzögern. Deshalb verspricht die Stadtverwaltung zusätzliche "
    "Informationsveranstaltungen.\nEin Sachverständiger erklärte, welche Grundstücke besonders gefährdet sind. Danach "
    "stimmten fast alle Fraktionen für den Entwurf, obwohl seine Finanzierung noch offen ist. Im nächsten Frühjahr "
    "sollen am südlichen Ufer erste Bauarbeiten beginnen.",
    "zh": "昨天市议会讨论了沿河地区新的防洪措施。许多居民担心漫长的审批过程会耽误工程。因此政府答应再举办几场说明会。\n"
    "一位专家解释了哪些土地面临的风险最大。虽然资金还没有落实，几乎所有代表都投了赞成票。明年春天，南岸将首先开始施工。",
    "th": "เมื่อวานนี้สภาเมืองได้หารือเรื่องมาตรการป้องกันน้ำท่วม ชาวบ้านหลายคนกังวลว่าการอนุมัติจะล่าช้า "
    "เทศบาลจึงสัญญาว่าจะจัดประชุมเพิ่มเติม\nผู้เชี่ยวชาญอธิบายว่าพื้นที่ใดมีความเสี่ยงมากที่สุด การก่อสร้างจะเริ่มในปีหน้า",
    "hi": "कल नगर परिषद ने बाढ़ से बचाव के नए उपायों पर चर्चा की। कई निवासियों को डर है कि मंज़ूरी में देर होगी। इसलिए "
    "प्रशासन ने और बैठकें करने का वादा किया।\nएक विशेषज्ञ ने बताया कि किन इलाकों में सबसे अधिक खतरा है। अगले साल "
    "दक्षिणी किनारे पर निर्माण का काम शुरू होगा।",
}


def failures_in_turn(text, language):
    rewritten = C4()(Pages([text], [language]))
    assert rewritten.failures[0] or rewritten.texts == [text]
    found = failure(Gopher, text, language), rewritten.failures[0], failure(FineWeb, text, language)
    return [rule for rule in found if rule]


@pytest.mark.parametrize("language", PROSE)
def test_prose_in_other_languages_stays_and_junk_goes(language):
    text = PROSE[language]
    assert failures_in_turn(text, language) == []
    assert failures_in_turn(text, "en")
    assert failure(Gopher, page(text, text), language) == "duplicate lines"
    assert failure(Gopher, text[:40], language) == "too few words"
    assert failure(Gopher, " ".join([text, *map(str, range(99))]), language) == "too few tokens with letters"
    assert failure(C4, text + " f() {", language) == "curly bracket"
    assert failure(FineWeb, page(text, text), language) == "text in duplicate lines"


@pytest.mark.parametrize("language", ["de", "zh", "hi"])
def test_an_unknown_language_is_not_judged_as_english(language):
    assert failures_in_turn(PROSE[language], None) == []


def test_thresholds_outside_english():
    at, past = (" ".join([prose(count), *map(str, range(35))]) for count in (65, 64))
    assert (failure(Gopher, at, "de"), failure(Gopher, past, "de")) == (None, "too few tokens with letters")
    at, past = (page("Read this.", "Read this.", "a b c " + "x" * count + ".") for count in (73, 72))
    assert (failure(FineWeb, at, "de"), failure(FineWeb, past, "de")) == (None, "text in duplicate lines")


ODD_PIECES = [
    *["the", "and", "of", "it's", "U.S.", "Mr.", "3.14", "1,000", "a-b", "F-16", "24/7", "...", "--", "[1]", "[edit]"],
    *"#…-•{()..,!?:/@。éİ😀²",
    *["中文字", "。好", "ไทย", "\0", "\ud800", "\r", "\x85", "\xa0", "JavaScript", "Lorem ipsum", "use cookies"],
]


def random_page(rng):
    """Prose, with a random amount of each thing that some rule measures."""
    vocabulary = words(rng.choice([5, 40, 2000]), rng.choice([2, 4, 5, 5, 12]))
    odd = rng.sample(ODD_PIECES, rng.randint(1, 8))
    odd_share, copy_share, break_share = (rng.choice([0, 0.01, 0.03, 0.1, 0.4]) for _ in range(3))
    breaks = rng.choice([["\n"], [".\n"], [".\n\n", "\n"], ["\n- "], ["...\n"], [".\r\n"], [". "], ["!\n \n\n"]])
    pieces = rng.choice([[], ["the ", "and "], ["the ", "and "]])
    for _ in range(rng.choice([0, 3, 60, 100, 200])):
        if pieces and rng.random() < copy_share / 2:
            start = rng.randrange(len(pieces))
            pieces += pieces[start : start + rng.randint(2, 14)]
        elif rng.random() < odd_share:
            pieces.append(rng.choice(odd) + rng.choice(["", " "]))
        else:
            pieces.append(rng.choice(vocabulary) + (rng.choice(breaks) if rng.random() < break_share else " "))
    return "".join(pieces)


def test_tokens_equal_the_obvious_version():
    rng = random.Random(1)
    pieces = [*"aaBB11  \n..--'’,/:—(&$@•…😀中²+`\u0301", "://"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(1000)]
    slow = [slow_rules.tokens_of(text) for text in texts]
    flat = [token for tokens in slow for token in tokens]
    fast = Tokens(texts)
    assert fast.counts.tolist() == list(map(len, slow))
    assert fast.lengths.tolist() == list(map(len, flat))
    assert len(set(flat)) == len(set(fast.hashes.tolist())) == len(set(zip(flat, fast.hashes.tolist(), strict=True)))


def test_a_batch_gives_what_the_obvious_version_gives_for_each_page(monkeypatch):
    monkeypatch.setattr(rules, "_BLOCK_CHARACTERS", 200)
    rng = random.Random(2)
    texts = [random_page(rng) for _ in range(800)]
    texts += texts[-1:] * 3  # Equal neighbours do not repeat each other.
    pages = Pages(texts, rng.choices(["en", "en", "en", "zh", "th", None], k=len(texts)))

    expected = list(map(slow_rules.gopher, texts, pages.languages))
    assert Gopher()(pages).failures == expected
    assert len(set(expected)) > 18
    expected = list(map(slow_rules.fineweb, texts, pages.languages))
    assert FineWeb()(pages).failures == expected
    assert len(set(expected)) == 6
    found = C4()(pages)
    assert list(zip(found.failures, found.texts, strict=True)) == list(map(slow_rules.c4, texts, pages.languages))
    assert len(set(found.failures)) == 4


@pytest.mark.parametrize("rule_set", [Gopher, C4, FineWeb])
@pytest.mark.parametrize("unit", ["x", "abcdefghijklmnopqrs\n"])
def test_a_huge_text_needs_less_memory_than_itself(rule_set, unit):
    text = unit * (gopher.MAX_CHARACTERS // len(unit) + 1)
    tracemalloc.start()
    try:
        assert failure(rule_set, text)
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()
