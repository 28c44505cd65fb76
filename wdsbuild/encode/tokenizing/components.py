"""The parts of a tokenizer.json: its normalizers, pre-tokenizers, post-processors and added tokens."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

import msgspec

# Reading the components of a tokenizer.json: its normalizers, pre-tokenizers and post-processors.


Component = dict[str, object]
"""The JSON object that describes a model, a normalizer or another component of a tokenizer."""


def flattened(component: object) -> Iterator[Component]:
    """The component itself or, for a Sequence, the components in it."""
    if isinstance(component, dict) and component.get("type") == "Sequence":
        for children in component.values():
            for child in children if isinstance(children, list) else ():
                yield from flattened(child)
    elif isinstance(component, dict):
        yield component


def wrapping_ids(post_processor: Component | None) -> tuple[list[int], list[int]]:
    """The ids that a post-processor puts before and after a text.

    Raises LookupError, TypeError or ValueError if it is malformed.
    """
    before: list[int] = []
    after: list[int] = []
    # `Any`, because the shape of this JSON varies with the component's type and the release that saved it.
    for component in cast(Iterator[dict[str, Any]], flattened(post_processor)):
        if "cls" in component:  # BERT's and RoBERTa's processors, which hold [token, id] pairs.
            before.append(int(component["cls"][1]))
            after.append(int(component["sep"][1]))
        side = before
        for item in component.get("single", ()):  # A template of special tokens, with the text among them.
            if "Sequence" in item or "seq" in item:
                side = after
            else:
                token = component["special_tokens"][item["SpecialToken"]["id"]] if "SpecialToken" in item else item
                side.extend(map(int, token["ids"]))
    return before, after


# One spelling for a tokenizer's settings.
#
# Releases of `tokenizers` save the same tokenizer differently: later ones write out more defaults, and 1.x recasts
# ByteLevel and Metaspace as other components. The spelling here is that of 1.x.


_BYTE_LEVEL_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def canonical_components(given: list[Component]) -> list[Component]:
    """The normalizers and pre-tokenizers `given`, which run first to last, as `tokenizers` 1.x spells them."""
    components: list[Component] = []
    for component in given:
        kind = component.get("type")
        if kind == "ByteLevel":
            if component.get("add_prefix_space"):
                components.append({"type": "PrefixSpace"})
            if component.get("use_regex", True):
                components.append({"type": "Split", "pattern": {"Regex": _BYTE_LEVEL_WORDS}})
        elif kind == "Metaspace" and "whitespace_match" not in component:
            spaces = "only_space"
            if components[-1:] == [{"type": "WhitespaceSplit"}]:
                components.pop()
                spaces = "any_unicode"
            prepend = component.get("prepend_scheme", "always" if component.get("add_prefix_space", True) else "never")
            mark = component.get("replacement")
            components.append({"type": kind, "prepend": prepend, "replacement": mark, "whitespace_match": spaces})
            if component.get("split", True):
                components.append({"type": "Split", "pattern": {"String": mark}, "behavior": "MergedWithNext"})
        else:
            components.append(component)
    return [canonical_settings(component) for component in components]


def canonical_settings(component: Component) -> Component:
    """The settings sorted by name, without those that are unset or have their default value."""
    settings = dict(component)
    match settings.get("pattern"):
        case {"Regex": {"pattern": pattern}}:
            settings["pattern"] = {"Regex": pattern}
    if settings.get("behavior") == "Isolated":
        del settings["behavior"]
    if settings.get("strip_accents", False) is None:
        settings["strip_accents"] = settings.get("lowercase")
    return {key: settings[key] for key in sorted(settings) if settings[key]}


# Tokens that are matched whole, before the model sees a text. The configs may declare more than tokenizer.json has.


class AddedToken(msgspec.Struct):
    """An entry of `added_tokens` in tokenizer.json."""

    id: int
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False


def from_decoder(decoder: object) -> list[AddedToken]:
    """The tokens of a config's `added_tokens_decoder`. Raises msgspec.ValidationError."""
    tokens = []
    for id, fields in msgspec.convert(decoder, dict[int, dict[str, object]], str_keys=True).items():
        defaults = {"normalized": not fields.get("special")}
        tokens.append(msgspec.convert(defaults | fields | {"id": id}, AddedToken))
    return tokens


def from_ids(ids: object, special: Collection[str], own: list[AddedToken]) -> list[AddedToken]:
    """The tokens of added_tokens.json, less those whose id is taken in `own`. Raises msgspec.ValidationError."""
    taken = {token.id for token in own}
    return [
        AddedToken(id, content, normalized=content not in special, special=content in special)
        for content, id in msgspec.convert(ids, dict[str, int]).items()
        if id not in taken
    ]


def merged(
    own: list[AddedToken],
    declared: list[AddedToken],
    model_ids: Mapping[str, int],
    *,
    with_roles: Collection[str],
    normalizes: bool,
) -> list[AddedToken]:
    """tokenizer.json's `own` added tokens, after transformers has added the `declared` ones.

    A declared id only sets the sequence. A token keeps the id that it has among `own` or `model_ids`, and a new
    one gets the next free id. The declared flags win, except that a special token stays special. A token among
    `with_roles`, such as the EOS, becomes special.
    """
    if not declared:
        return own
    tokens = {token.content: token for token in own}
    next_id = max([-1, *model_ids.values(), *(token.id for token in own)]) + 1
    for token in sorted(declared, key=lambda token: token.id):
        known = tokens.get(token.content)
        id = known.id if known else model_ids.get(token.content, next_id)
        token = msgspec.structs.replace(token, id=id)
        if known and not normalizes:
            token.normalized = known.normalized  # The flag changes no id here, so it must not change the fingerprint.
        if token == known or not token.content:
            continue
        was_special = known is not None and known.special
        token.special = token.special or was_special or token.content in with_roles
        tokens[token.content] = token
        next_id = max(next_id, id + 1)
    return list(tokens.values())
