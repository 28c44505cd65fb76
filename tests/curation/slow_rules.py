"""Gopher's, C4's and FineWeb's rules, written the obvious way: a page at a time, with strings and counters."""

import re
import unicodedata
from collections import Counter

from wdsbuild.curate.clean.rules import SENTENCE_MARKS, UNSPACED_SCRIPTS, WITHOUT_SENTENCE_MARKS


def is_digit(character):
    return unicodedata.category(character)[0] == "N"


def is_alphanumeric(character):
    return character.isalpha() or is_digit(character)


def is_punctuation(character):
    category = unicodedata.category(character)
    return character not in "@\\•" and (category[0] == "P" or category == "Sc" or character in "<>=`´")


def is_in_word(text, at):
    earlier, before, character, after = text[at - 2 : at + 2]
    inside = is_alphanumeric(before) and is_alphanumeric(after)
    if character.isspace() or character == "…" or unicodedata.category(character) == "So":
        return False
    if character in ":<>=–—":
        return inside and is_digit(after)
    if character == ",":
        return inside and (is_digit(before) or is_digit(after))
    if character == "/":
        return not (inside and after.isalpha())
    if character == "-":
        return not (inside and (after.isalpha() or is_digit(before))) and "-" not in (before, after)
    if character == ".":
        opens = earlier.isspace() or (is_punctuation(earlier) and earlier not in "…:<>=–—'’,-/")
        if before.isalpha() and opens and after != ".":
            return True
        return inside and not (before.isalpha() and not before.isupper() and after.isalpha() and after.isupper())
    return inside or not is_punctuation(character)


def tokens_of(text):
    text = f"  {text}  "
    tokens = []
    was_in_word = False
    in_url = {at for url in re.finditer(r"://\S*[\w/]", text) for at in range(*url.span())}
    for at in range(2, len(text) - 2):
        before, character, after = text[at - 1 : at + 2]
        in_word = at in in_url or is_in_word(text, at)
        starts_clitic = character in "'’" and before.isalpha() and after.isalpha()
        if (in_word and was_in_word and not starts_clitic) or (character in ".-" and character == before):
            tokens[-1] += character
        elif not character.isspace():
            tokens.append(character)
        was_in_word = in_word
    return tokens


def unspaced_words(text):
    return sum(len(run) // 2 for run in re.findall(f"[{UNSPACED_SCRIPTS}]+", text))


def duplicates(parts):
    return [part for at, part in enumerate(parts) if part in parts[:at]]


def duplicate_ngram_characters(tokens, n):
    seen = set()
    characters = at = 0
    while at + n <= len(tokens):
        ngram = tuple(tokens[at : at + n])
        if ngram in seen:
            characters += len("".join(ngram))
            at += n
        else:
            seen.add(ngram)
            at += 1
    return characters


def gopher(text, language):
    text = text.replace("\r\n", "\n")
    if not text.strip():
        return "too few words"
    return next((name for name, fails in gopher_rules(text, language == "en") if fails), None)


def gopher_rules(text, english):
    for name, parts in ("paragraphs", re.split(r"\n{2,}", text.strip())), ("lines", re.split(r"\n+", text)):
        yield f"duplicate {name}", len(duplicates(parts)) / len(parts) > 0.3
        yield f"text in duplicate {name}", len("".join(duplicates(parts))) / len(text) > 0.2

    tokens = tokens_of(text)
    for n, limit in (2, 0.2), (3, 0.18), (4, 0.16):
        ngrams = Counter(" ".join(tokens[at : at + n]) for at in range(len(tokens) - n + 1))
        for ngram, count in ngrams.most_common(1):
            yield f"one {n}-gram dominates", len(ngram) * count / len(text) > limit and (english or count > 1)
    for n, limit in (5, 0.15), (6, 0.14), (7, 0.13), (8, 0.12), (9, 0.11), (10, 0.1):
        yield f"duplicate {n}-grams", duplicate_ngram_characters(tokens, n) / len(text) > limit

    unspaced = 0 if english else unspaced_words(text)
    token_count = len(tokens) + unspaced
    words = [token for token in tokens if any(map(is_alphanumeric, token))]
    yield "too few words", len(words) + unspaced < 50
    yield "too many words", len(words) + unspaced > 100_000
    yield "words too short", english and len("".join(words)) / len(words) < 3
    yield "words too long", english and len("".join(words)) / len(words) > 10
    yield "too many hash signs", text.count("#") / token_count > 0.1
    yield "too many ellipses", (text.count("...") + text.count("…")) / token_count > 0.1
    lines = [line.strip() for line in text.splitlines()]
    yield "too many bullet lines", sum(line.startswith(("•", "-")) for line in lines) / len(lines) > 0.9
    yield "too many lines end in an ellipsis", sum(line.endswith(("...", "…")) for line in lines) / len(lines) > 0.3
    with_letters = sum(any(map(str.isalpha, token)) for token in tokens) + unspaced
    yield "too few tokens with letters", with_letters / token_count < (0.8 if english else 0.65)
    yield (
        "too few stop words",
        english and len({"the", "be", "to", "of", "and", "that", "have", "with"} & {*tokens}) < 2,
    )


def sentences_in(line):
    count = 1
    for at, mark in enumerate(line):
        if mark not in SENTENCE_MARKS:
            continue
        before, after = line[:at], line[at + 1 :]
        abbreviated = r"(\.|(^|[\s.])[A-Za-z]|\b(Mr|Mrs|Ms|Dr|Prof|St|Jr|Inc|Ltd|Co|Corp|vs))$"
        if mark == "." and re.search(abbreviated, before):
            continue
        spaced = re.match(r"[^\w\s]{0,3}\s", after)
        space_forgotten = re.fullmatch(r"[a-z]\.[A-Z]", before[-1:] + mark + after[:1])
        needs_no_space = mark not in ".?!" or before[-1:] >= "\u3000"
        if (spaced or space_forgotten or needs_no_space) and re.match(rf"[^{SENTENCE_MARKS}]*?\w", after):
            count += 1
    return count


def c4(text, language):
    """The failure, and the text."""
    policies = "terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies"
    kept = []
    for line in text.splitlines():
        words = line.split()
        unspaced = language != "en" and re.search(f"[{UNSPACED_SCRIPTS}]", line)
        if not unspaced and any(len(word) > 1000 for word in words):
            continue
        if len(words) + (unspaced_words(line) if unspaced else 0) < 3:
            continue
        line = re.sub(r"\[\d*\]|\[edit\]|\[citation needed\]", "", line.strip())
        if "lorem ipsum" in line.lower():
            return "lorem ipsum", text
        if "javascript" in line.lower():
            continue
        if "{" in line:
            return "curly bracket", text
        if not any(policy in line.lower() for policy in policies):
            kept.append(line)
    if sum(map(sentences_in, kept)) < (1 if language in WITHOUT_SENTENCE_MARKS else 5):
        return "too few sentences", text
    return None, "\n".join(kept).strip()


def fineweb(text, language):
    text = text.replace("\r\n", "\n")
    english = language == "en"
    lines = [line for line in text.split("\n") if line.strip()]
    if not lines:
        return "no text"
    if language not in WITHOUT_SENTENCE_MARKS and sum(line[-1] in SENTENCE_MARKS for line in lines) / len(lines) < 0.12:
        return "too few lines end in punctuation"
    if english and sum(len(line) <= 30 for line in lines) / len(lines) > 0.67:
        return "too many short lines"
    if len("".join(duplicates(lines))) / len(text.replace("\n", "")) > (0.01 if english else 0.1):
        return "text in duplicate lines"
    if text.count("\n") / (len(tokens_of(text)) + (0 if english else unspaced_words(text))) > 0.3:
        return "too many line feeds"
    return None
