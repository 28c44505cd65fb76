"""Warnings and refusals for a tokenizer whose files disagree."""

import shlex

from wdsbuild.encode.tokenizing.files import CONFIG, TOKENIZER
from wdsbuild.encode.tokenizing.vocabulary import Vocabulary
from wdsbuild.errors import UsageError, listing


def refuse_doubtful_ends(vocabulary: Vocabulary, bos: str | None, eos: str | None) -> None:
    """Refuse a BOS or EOS that may not be the one meant. Each is as given: a token, "none", or None if left out."""
    doubts = [
        _disputed_eos(vocabulary) if eos is None else _looks_like_id(vocabulary, "--eos", eos),
        _disputed_bos(vocabulary) if bos is None else _looks_like_id(vocabulary, "--bos", bos),
    ]
    if any(doubts):
        raise UsageError(" ".join(filter(None, doubts)))


def advice_for_id(vocabulary: Vocabulary, flag: str, given: str) -> str | None:
    """If `given` spells the id of another token, the sentence that says how to pass that token."""
    is_number = given.isascii() and given.isdecimal() and len(given) <= len(str(vocabulary.size))
    meant = vocabulary.token(int(given)) if is_number else None
    if meant is None or meant == given:
        return None
    return f"{flag} takes a token's text, not its id. For the id {given}, pass {flag} {shlex.quote(meant)}."


def _looks_like_id(vocabulary: Vocabulary, flag: str, given: str) -> str | None:
    """What to say if the token `given` is a number that the user probably meant as an id."""
    advice = advice_for_id(vocabulary, flag, given)
    if advice is None or given in vocabulary.special:
        return None
    return f"{flag} {given} is the ordinary text {given!r}, not a special token. {advice}"


def _disputed_eos(vocabulary: Vocabulary) -> str | None:
    used = vocabulary.roles.get("eos_token")
    return _disputed(vocabulary, "eos", used) if used else None


def _disputed_bos(vocabulary: Vocabulary) -> str | None:
    id = vocabulary.own_bos_id
    used = None if id is None else vocabulary.token(id)
    if used is None:
        return None
    if vocabulary.config.get("add_bos_token") is False:
        return (
            f"The files of the tokenizer {vocabulary.name} disagree on BOS: {TOKENIZER} puts {used!r} before a text, "
            f"but {CONFIG} turns add_bos_token off. "
            f"Pass --bos none to leave it out, or --bos {shlex.quote(used)} to confirm it."
        )
    return _disputed(vocabulary, "bos", used)


def _disputed(vocabulary: Vocabulary, role: str, used: str) -> str | None:
    """What to say if some file gives `role` to other tokens than the one that is `used`."""
    named = vocabulary.named_as(role)
    agreeing = [file for file, tokens in named.items() if used in tokens] or [TOKENIZER]
    others = {file: tokens[0] for file, tokens in named.items() if used not in tokens and tokens[0] in vocabulary.ids}
    if not others:
        return None
    claims = " and ".join(f"{file} names {token!r}" for file, token in others.items())
    flags = " or ".join(f"--{role} {shlex.quote(token)}" for token in dict.fromkeys([*others.values(), used]))
    hint = " Plain text ends with the end of a text, not that of a chat turn." if role == "eos" else ""
    return (
        f"The files of the tokenizer {vocabulary.name} disagree on {role.upper()}: {agreeing[0]} names {used!r}, "
        f"but {claims}. To choose, pass {flags}.{hint}"
    )


def warnings_about(vocabulary: Vocabulary) -> list[str]:
    """A warning if some added tokens got other ids than the configs declare."""
    moved = [
        f"{token.content!r} is {vocabulary.ids[token.content]}, not {token.id}"
        for token in vocabulary.declared
        if vocabulary.ids.get(token.content, token.id) != token.id
    ]
    if not moved:
        return []
    return [
        f"The configs of the tokenizer {vocabulary.name} declare ids that do not fit its {TOKENIZER}. "
        f"As in transformers, {listing(moved, 3)}. Check that the files belong to one model."
    ]
