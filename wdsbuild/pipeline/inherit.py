"""The options that a build inherits from its stores and from earlier datasets."""

from collections.abc import Mapping, Sequence

from wdsbuild import storage
from wdsbuild.dataset.earlier import Earlier
from wdsbuild.encode.encoder import Encoder
from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
from wdsbuild.errors import UsageError, is_masked, masked
from wdsbuild.fingerprints import UNREPEATABLE
from wdsbuild.options.option import Stage
from wdsbuild.options.parsing import Given
from wdsbuild.options.table import OPTIONS, Recipe, flag_of, names_of, rendering_options
from wdsbuild.pipeline.source import Source, naming, validation_splits
from wdsbuild.store.manifest import CHAT_TEMPLATE, OpenStore

# A store's tokens are made already. A build takes over the options that made them, and refuses any other.


def _exact_options() -> list[str]:
    """A store's source must have the very values that the store was made with."""
    return [name for name in names_of(Stage.ENCODE) if not OPTIONS[name].by_content]


def options_brought(sources: Sequence[Source], given: Given) -> Given:
    """The options that a build must have for the stores of its sources, and that are not `given`.

    If some stores hold chat and others text, say, the options that differ are added to each source's own instead.
    So is --fim beside any text, which it must not reach.
    """
    stores = [store for source in sources for store in source.stores]
    if not stores:
        return {}
    rendering = rendering_options()
    wrapping = [store for store in stores if not store.manifest.options["chat"]]
    _refuse_differences(stores, [name for name in names_of(Stage.ENCODE) if name not in (*rendering, "bos", "eos")])
    _refuse_differences(wrapping, ("bos", "eos"))
    if given.get("tokenizer") == "none":
        raise _contradiction(stores[0], "tokenizer", _shown(stores[0], "tokenizer"), "none")
    for source in sources:
        own = source.stores
        with naming(source.table):
            _refuse_differences(own, rendering)
            for name, asked in (given | source.options).items() if own else ():
                if name in _exact_options() and masked(asked) != _encoding_of(own[0])[name]:
                    raise _contradiction(own[0], name, _shown(own[0], name), _value(asked))
            if own and source.files and _option_of(own[0], "fim") and "fim" not in given | source.options:
                raise UsageError(
                    f"The store {own[0].name} was made with --fim {_shown(own[0], 'fim')}. Pass that to cut the text "
                    "beside it too, or give each as a source of a --mix to leave the text whole."
                )

    brought = _options_of((wrapping or stores)[0])
    per_source = ["fim", "fim_tokens"] if any(source.files for source in sources) else []
    if any(_encoding_of(store)[name] != _encoding_of(stores[0])[name] for store in stores for name in rendering):
        per_source = rendering
    for source in sources:
        own = source.stores
        for name, value in _options_of(own[0]).items() if own else ():
            if name in per_source and name not in given:
                source.options.setdefault(name, value)
    return {name: value for name, value in brought.items() if name not in given and name not in per_source}


def _refuse_differences(stores: Sequence[OpenStore], names: Sequence[str]) -> None:
    for store in stores[1:]:
        first = stores[0]
        for name in names:
            if _encoding_of(store)[name] != _encoding_of(first)[name]:
                raise UsageError(
                    f"The stores {first.name} and {store.name} do not go together: {flag_of(name)} is "
                    f"{_shown(first, name)} in one, and {_shown(store, name)} in the other. Tokenize one of them again"
                    f"{', or give each as a source of a --mix' if name in rendering_options() else ''}."
                )


def _options_of(store: OpenStore) -> Given:
    """Those of the encoding options that were set when the store was made."""
    values = {name: _option_of(store, name) for name in names_of(Stage.ENCODE)}
    options = {name: value for name, value in values.items() if value != OPTIONS[name].default}
    if "chat_template" in options:
        store.read_copy(CHAT_TEMPLATE)
        options["chat_template"] = storage.join(store.url, CHAT_TEMPLATE)
    return options


def _option_of(store: OpenStore, name: str) -> object:
    """A store lacks the options that came after it."""
    return store.manifest.options.get(name, OPTIONS[name].default)


def check_reading(store: OpenStore, source: Source, given: Given, *, text_anywhere: bool) -> None:
    """Refuse a reading option that differs from the store's, unless there is text for it to apply to.

    `text_anywhere` says that any source has files of text.
    """
    if source.split in given.get("raw", ()):
        raise UsageError(f"--raw {source.split} keeps records, but the store {store.name} has only their tokens.")
    asked = given | source.options
    for name in _exact_options() if text_anywhere else ():
        if is_masked(_option_of(store, name)) and name not in asked:
            raise UsageError(
                f"The store {store.name} does not record the credentials in its {flag_of(name)}, so it cannot bring "
                f"that option to the text beside it. Pass the same {flag_of(name)} here."
            )
    for name, made_with in store.reading.values().items():
        # Those are checked once they are loaded: by `load_queries`, and by `check_curation`.
        if name in ("where", "keep") or OPTIONS[name].by_content:
            continue
        # --min-chars says which documents are wanted, and so concerns a store even if text is read beside it.
        applies_to_text = (bool(source.files) if name in source.options else text_anywhere) and name != "min_chars"
        # --on-error also says what becomes of a document on which a --where cannot be evaluated.
        applies_to_store = name == "on_error" and bool(asked.get("where"))
        if masked(asked.get(name, made_with)) != made_with and not (applies_to_text or applies_to_store):
            raise _contradiction(store, name, _value(made_with), _value(asked[name]))


def check_curation(store: OpenStore, fingerprints: Mapping[str, str], near_dedup: bool) -> None:
    """Refuse what needs the text that a store no longer has. `fingerprints` are `Curator`'s, of the store's source."""
    for name, fingerprint in fingerprints.items():
        if UNREPEATABLE in fingerprint and name in store.manifest.fingerprints:
            raise UsageError(
                f"The store {store.name} was made with a {flag_of(name)}. This one has no cache_key, so nothing shows "
                "that the files that it may read are the same. Leave the option out to take the store as it is, "
                "or build from the text."
            )
        if store.manifest.fingerprints.get(name) != fingerprint:
            made_with = "another" if name in store.manifest.fingerprints else "no"
            raise UsageError(
                f"{flag_of(name)} needs the text, but the store {store.name} has only tokens, and was made with "
                f"{made_with} {flag_of(name)}. Leave the option out, or tokenize the text again with it."
            )
    if near_dedup and not store.manifest.options.get("near_dedup"):
        raise UsageError(
            f"--near-dedup compares signatures, and the store {store.name} has none. Make it again with "
            "`wdsbuild tokenize --near-dedup --overwrite`, or pass --dedup, which finds exact copies without them."
        )
    has_examples = _option_of(store, "chat") or _option_of(store, "template")
    if near_dedup and has_examples and store.manifest.store_version == 1:
        raise UsageError(
            f"--near-dedup compares what each example itself says, but the signatures of the store {store.name} take "
            "in the template, system prompt and tools. Make it again with `wdsbuild tokenize --near-dedup "
            "--overwrite`, or pass --dedup, which finds exact copies without them."
        )


def check_encoder(store: OpenStore, recipe: Recipe, tokenizer: Tokenizer, encoder: Encoder) -> None:
    """Refuse a tokenizer, BOS, EOS or chat template that gives other tokens than the store's did."""
    info = store.manifest.tokenizer
    if tokenizer.fingerprint != info.fingerprint:
        asked = _with_fingerprint(recipe.tokenizer, tokenizer.fingerprint)
        raise _contradiction(store, "tokenizer", _shown(store, "tokenizer"), asked)
    for name, made_with, id in (("bos", info.bos_id, tokenizer.bos_id), ("eos", info.eos_id, tokenizer.eos_id)):
        if id != made_with and not recipe.chat:
            token = "none" if id is None else tokenizer.vocabulary.token(id)
            raise _contradiction(store, name, _shown(store, name), _value(token))
    # Options that the store brought without their credentials give another fingerprint, but render nothing.
    is_brought = is_masked(recipe) and (recipe.chat_template or store.url).startswith(store.url)
    if recipe.chat and not is_brought and encoder.template_fingerprint != store.manifest.template_fingerprint:
        asked = _with_fingerprint(recipe.chat_template or "the tokenizer's own", encoder.template_fingerprint)
        raise _contradiction(store, "chat_template", _shown(store, "chat_template"), asked)


def _encoding_of(store: OpenStore) -> dict[str, object]:
    """What each of the encoding options came to, however it was spelled."""
    manifest = store.manifest
    return {
        "tokenizer": manifest.tokenizer.fingerprint,
        **{name: masked(_option_of(store, name)) for name in _exact_options()},
        "bos": manifest.tokenizer.bos or "none",
        "eos": manifest.tokenizer.eos or "none",
        "chat_template": manifest.template_fingerprint,
    }


def _shown(store: OpenStore, name: str) -> str:
    """The store's value of one of the encoding options."""
    value = _encoding_of(store)[name]
    if name in ("tokenizer", "chat_template"):
        return _with_fingerprint(store.manifest.options[name] or "the tokenizer's own", value)
    return _value(value)


def _with_fingerprint(name: str, fingerprint: object) -> str:
    return f"{name} (fingerprint {str(fingerprint)[:8]})"


def _value(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not set" if value is None else f"{masked(value)!r:.80}"


def _contradiction(store: OpenStore, name: str, made_with: str, asked: str) -> UsageError:
    return UsageError(
        f"{flag_of(name)} is {asked} here, but was {made_with} when the store {store.name} was made. "
        "Leave the option out, or tokenize the text again with it."
    )


# The validation options that a build takes over from the datasets of --after and --exclude.


_AMOUNTS = {"validation_frac", "validation_tokens"}


def validation_brought(earlier: Sequence[Earlier], sources: Sequence[Source], given: Given, seed: int | None) -> Given:
    """The options with which a build holds out as the first of `earlier` that routed its documents did.

    What is `given` wins. `seed` is the split seed of the build's stores, if it has any. A cut-off or a --group-by
    that belongs to one source is added to the source's options.
    """
    brought = _groups_brought(earlier, sources) if earlier and "group_by" not in given else {}
    model = next((one for one in earlier if not one.manifest.has_given_splits), None)
    if model is None or any(source.split for source in sources):
        return brought
    manifest = model.manifest
    if seed is None and "split_seed" not in given:
        brought["split_seed"] = manifest.split_seed
    if given.keys() & _AMOUNTS:
        return brought
    cutoffs = manifest.cutoffs
    if seed not in (None, manifest.split_seed) and "split_seed" not in given and cutoffs != {}:
        raise UsageError(
            f"{model.name} was held out with --split-seed {manifest.split_seed}, but the stores were made with {seed}, "
            f"so its validation set cannot be kept. Tokenize again with --split-seed {manifest.split_seed}, or pass "
            "--validation-tokens N to hold out other documents that it did not train on."
        )
    was_by_source = bool(manifest.recipe.get("validation_by_source") and given.get("mix"))
    brought["validation_by_source"] = given.get("validation_by_source", was_by_source)
    if cutoffs is None:
        return brought | {"validation_tokens": manifest.recipe["validation_tokens"]}
    lowest = min(cutoffs.values(), default=0.0)
    if brought["validation_by_source"]:
        for source, split in zip(sources, validation_splits(sources)):
            source.options["validation_frac"] = cutoffs.get(split, lowest)
    return brought | {"validation_frac": lowest}


def _groups_brought(earlier: Sequence[Earlier], sources: Sequence[Source]) -> Given:
    """The --group-by of the first of `earlier` that had one, for the build and for each source that differed."""
    shared = next(filter(None, (one.manifest.recipe.get("group_by") for one in earlier)), None)
    for source in sources:
        if (field := next(filter(None, (one.group_by(source.name) for one in earlier)), None)) != shared:
            source.options.setdefault("group_by", field or "none")
    return {"group_by": shared}
