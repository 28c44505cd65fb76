"""Mixtures, and changes of the batch and the weights on resuming."""

import json
import shutil
from collections import Counter, defaultdict
from fractions import Fraction
from functools import cache
from itertools import chain, islice, repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsbuild
from tests.loading.common import EOS, build, numbered, rows_of, shard_paths, texts_of
from tests.loading.test_dataset import word_tokenizer
from tests.loading.test_sources import lettered
from tests.servers import http_server
from wdsbuild.errors import UsageError

SIZES = {"a": 1, "b": 5, "c": 40, "d": 131, "e": 300, "f": 300, "g": 700}
FIELDS = ["index", "source"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The dataset of a letter. Each sample spells the letter and its own number."""

    @cache
    def make(letter, size=None):
        texts = [f"{letter}{number:06d}" for number in range(size or SIZES[letter])]
        return build(tmp_path_factory.mktemp("letters") / letter, texts, seq_len=8, shards=min(len(texts), 3))

    return make


def opened(folder, weights, **options):
    """`weights` is a letter, or a dict by letter."""
    url = folder(weights) if isinstance(weights, str) else {folder(name): weight for name, weight in weights.items()}
    return wdsbuild.Loader(url, **options)


def spelled(batch):
    texts = [bytes(row[:7]).decode() for row in batch["input_ids"].tolist() if row[0] != EOS]
    return [(text[0], int(text[1:])) for text in texts]


def steps_of(loader, count):
    """So many steps, through the ends of passes."""
    return [spelled(batch) for batch in islice(chain.from_iterable(repeat(loader)), count)]


def run(folder, weights, batch_size, world_size, count, state=None, strict=False, **options):
    """The global batches of `count` steps, and the state after them as it comes back from JSON."""
    parts, states = [], set()
    for rank in range(world_size):
        loader = opened(folder, weights, batch_size=batch_size, rank=rank, world_size=world_size, **options)
        if state:
            loader.load_state_dict(state, strict=strict)
        parts.append(steps_of(loader, count))
        states.add(json.dumps(loader.state_dict()))
    [text] = states
    return [list(chain(*step)) for step in zip(*parts, strict=True)], json.loads(text)


def assert_near_weights(steps, weights, most):
    counts = Counter()
    for step in steps:
        counts.update(letter for letter, _ in step)
        for letter, weight in weights.items():
            assert abs(counts[letter] - counts.total() * weight / sum(weights.values())) <= most


def assert_whole_epochs(steps):
    """Each dataset gives all its samples before it repeats one."""
    by_letter = defaultdict(list)
    for letter, number in chain(*steps):
        by_letter[letter].append(number)
    for letter, numbers in by_letter.items():
        for start in range(0, len(numbers), SIZES[letter]):
            epoch = numbers[start : start + SIZES[letter]]
            assert len(set(epoch)) == len(epoch)


weight = st.sampled_from([0, 1e-9, 0.1, 1, 3, 250]) | st.floats(0.05, 1)
mixtures = st.builds(
    lambda some, letter, own: some | {letter: own},
    st.dictionaries(st.sampled_from(list(SIZES)), weight, max_size=5),
    st.sampled_from("cdefg"),
    st.floats(0.05, 1),
)
worlds = st.sampled_from([1, 2, 3, 6])


@given(mixtures, st.sampled_from([6, 12, 36]), worlds, worlds, st.booleans(), st.integers(0, 150))
def test_a_mixture_keeps_its_weights_and_resumes_on_any_ranks(folder, weights, slots, before, after, shuffle, stop):
    options = {"shuffle": shuffle, "seed": stop % 3}
    whole, _ = run(folder, weights, slots, 1, 200, **options)
    assert_near_weights(whole, weights, 1.7)
    assert_whole_epochs(whole)
    head, state = run(folder, weights, slots // before, before, stop, **options)
    reordered = dict(reversed(weights.items()))
    tail, _ = run(folder, reordered, slots // after, after, 200 - stop, state, strict=True, **options)
    assert head + tail == whole


changes = st.tuples(mixtures, st.integers(1, 7), st.integers(1, 3), st.integers(0, 60))


@settings(max_examples=60)
@given(st.sampled_from([None, "d", "g"]), st.lists(changes, min_size=2, max_size=6), st.booleans())
def test_every_dataset_goes_on_from_where_it_stood(folder, first, changes, shuffle):
    steps, state = run(folder, first, 4, 2, 11, shuffle=shuffle) if first else ([], None)
    for weights, batch_size, world_size, count in changes:
        more, next_state = run(folder, weights, batch_size, world_size, count, state, shuffle=shuffle)
        slots = batch_size * world_size
        assert_near_weights(more, weights, max(slots, 1.7))
        # One rank gives the same, also if it stops halfway and resumes strictly.
        head, halfway = run(folder, weights, slots, 1, count // 2, state, shuffle=shuffle)
        tail, _ = run(folder, weights, slots, 1, count - count // 2, halfway, strict=True, shuffle=shuffle)
        assert head + tail == more
        steps += more
        state = next_state
    assert_whole_epochs(steps)


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 3), st.integers(0, 6)), max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_a_ramp_over_one_dataset_ends_its_epoch(folder, ramp, shuffle, pad_last):
    options = {"shuffle": shuffle, "pad_last": pad_last}
    steps, state = run(folder, "g", 3, 1, 5, **options)
    for batch_size, world_size, count in ramp:
        more, state = run(folder, "g", batch_size, world_size, count, state, **options)
        steps += more
    loader = opened(folder, "g", batch_size=16, **options)
    loader.load_state_dict(state, strict=False)
    loader.set_epoch(0)
    numbers = [number for step in [*steps, *map(spelled, loader)] for _, number in step]
    assert len(set(numbers)) == len(numbers) > (699 if pad_last else 700 - 16)
    assert shuffle or numbers == sorted(numbers)

    fresh = opened(folder, "g", batch_size=16, **options)
    fresh.set_epoch(1)
    assert rows_of(loader) == rows_of(fresh)


def test_a_dataset_that_leaves_a_mixture_ends_its_own_epoch(folder):
    steps, state = run(folder, {"e": 1, "g": 1}, 10, 1, 70)
    loader = opened(folder, "e", batch_size=5)
    loader.load_state_dict(state, strict=False)
    rest = list(map(spelled, loader))
    assert (len(rest), loader.epoch) == (50, 1)
    back, _ = run(folder, {"g": 1}, 7, 1, 50, loader.state_dict())
    assert_whole_epochs(steps + rest + back)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_change_at_every_step_starves_nothing_and_keeps_the_state_small(folder, batch_size):
    state, counts, due = None, Counter(), Counter()
    for number in range(150):
        weights = {"g": 0.9 - number / 1e4, "e": 0.05, "f": 0.05 + number / 1e4}
        [step], state = run(folder, weights, batch_size + number % 2, 1, 1, state)
        counts.update(letter for letter, _ in step)
        due.update({letter: weight * len(step) for letter, weight in weights.items()})
    assert all(abs(counts[letter] - due[letter]) < 3 for letter in due)
    assert len(json.dumps(state)) < 1200


def test_a_pass_is_as_long_as_the_datasets_together(folder):
    loader = opened(folder, {"c": 5, "d": 1, "g": 0}, batch_size=10)
    first, second = list(map(spelled, loader)), list(map(spelled, loader))
    assert (len(loader), len(first), len(second), loader.epoch) == (17, 17, 17, 2)
    loader.set_epoch(1)
    assert list(map(spelled, loader)) == second
    numbers = [number for letter, number in chain(*first) if letter == "c"]
    assert numbers[:40] != numbers[40:80]


def test_far_epochs_are_sought(folder):
    loader, resumed = (opened(folder, {"b": 0.3, "g": 0.7}) for _ in range(2))
    loader.set_epoch(10**18)
    head = steps_of(loader, 30)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert steps_of(resumed, 70) == steps_of(loader, 70)
    assert_near_weights(head, {"b": 0.3, "g": 0.7}, 1)


def test_an_epoch_before_the_last_change_is_that_of_a_new_loader(folder):
    _, state = run(folder, "e", 8, 1, 50)
    loader, fresh = (opened(folder, {"e": 1, "f": 2}) for _ in range(2))
    loader.load_state_dict(state, strict=False)
    loader.set_epoch(0)
    assert rows_of(loader) == rows_of(fresh)


def test_datasets_of_one_size_do_not_go_in_step(folder):
    steps, _ = run(folder, {"e": 1, "f": 1}, 2, 1, 100)
    assert sum(one[1] == other[1] for one, other in steps) < 10


def test_the_order_of_a_mixture_is_the_one_that_saved_states_mean(folder):
    _, state = run(folder, "g", 4, 1, 9)
    steps, _ = run(folder, {"b": 1, "e": 2, "g": 2}, 5, 1, 200, state)
    assert steps[0] == [("e", 68), ("g", 309), ("e", 193), ("b", 0), ("g", 531)]
    assert steps[-1] == [("e", 71), ("g", 124), ("e", 49), ("g", 607), ("b", 3)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_with_weights_like_their_sizes_a_padded_pass_has_every_sample_once(folder, shuffle):
    weights = {letter: SIZES[letter] for letter in "abcde"}
    options = {"batch_size": 7, "world_size": 3, "pad_last": True, "shuffle": shuffle, "fields": FIELDS}
    loaders = [opened(folder, weights, rank=rank, **options) for rank in range(3)]
    for _ in range(2):
        batches = list(chain(*loaders))
        seen = [sample for batch in batches for sample in spelled(batch)]
        assert sorted(seen) == [(letter, number) for letter in weights for number in range(SIZES[letter])]
        named = [pair for batch in batches for pair in zip(batch["source"].tolist(), batch["index"].tolist())]
        assert [("abcde"[source], index) for source, index in named if index >= 0] == seen
        assert named.count((-1, -1)) == sum((~batch["sample_mask"]).sum() for batch in batches) == 6


def test_weights_count_by_their_ratio_and_datasets_by_their_content(folder, tmp_path):
    loader = opened(folder, {"e": 0.6, "f": 0.4})
    steps_of(loader, 9)
    state, rest = loader.state_dict(), rows_of(loader)
    moved = shutil.copytree(folder("f"), tmp_path / "moved")
    for e, f in [(3, 2), (np.int64(60), np.float32(40)), (Fraction(1, 2), Fraction(1, 3)), (1.5e308, 1e308)]:
        resumed = wdsbuild.Loader({str(moved): f, folder("g"): 0, folder("e"): e})
        resumed.load_state_dict(state)
        assert rows_of(resumed) == rest
        assert resumed.sources == [str(moved), str(folder("g")), str(folder("e"))]


def test_the_sources_of_a_built_mix_are_told_apart(folder, tmp_path):
    mixed = lettered(tmp_path, shuffle=True)
    assert wdsbuild.Loader(mixed).sources == ["x", "a", "m"]
    loader = wdsbuild.Loader({folder("e"): 1, mixed: 2, folder("c"): 1}, fields=FIELDS)
    assert loader.sources == [str(folder("e")), f"{mixed}:x", f"{mixed}:a", f"{mixed}:m", str(folder("c"))]
    for batch in loader:
        assert [loader.sources[source][-1] for source in batch["source"]] == [letter for letter, _ in spelled(batch)]
    batch = next(iter(wdsbuild.Loader(mixed, fields=FIELDS)))
    traced = [piece["source"] for piece in wdsbuild.trace(mixed, batch["index"])]
    assert traced == ["xam"[source] for source in batch["source"]]


@pytest.mark.parametrize(
    "recipes",
    [
        [
            {},
            {"pack": "best-fit"},
            {"bos": "^", "eos": "none", "format": "pth"},
            {"template": "Q{text}", "completion": "A", "pack": "best-fit"},
        ],
        [{"pack": "none"}, {"pack": "none", "template": "Q{text}", "completion": "A"}],
    ],
)
def test_each_dataset_keeps_its_own_masks(tmp_path, recipes):
    records = [{"text": text} for text in texts_of(40, longest=9)]
    folders = [build(tmp_path / str(number), records, **recipe) for number, recipe in enumerate(recipes)]
    fields = ["input_ids", "labels", "position_ids", "segment_ids", "attention_mask"]
    datasets = [wdsbuild.Dataset(one, fields=fields) for one in folders]
    for batch in wdsbuild.Loader(dict.fromkeys(folders, 1), fields=fields + FIELDS):
        for row, (source, index) in enumerate(zip(batch["source"], batch["index"])):
            for name, expected in datasets[source][index].items():
                assert batch[name][row, : len(expected)].tolist() == expected.tolist()


def test_texts_mix_and_have_an_index(tmp_path):
    texts = [texts_of(30, seed) for seed in (1, 2)]
    folders = [build(tmp_path / str(number), own, tokenizer="none") for number, own in enumerate(texts)]
    for batch in wdsbuild.Loader(dict.fromkeys(folders, 1), fields=FIELDS):
        assert batch["text"] == [texts[source][index] for source, index in zip(batch["source"], batch["index"])]


def test_datasets_that_do_not_fit_together_are_refused(folder, tmp_path):
    words = word_tokenizer(tmp_path / "words.json", "012")
    texts = texts_of(50)
    others = {
        "samples of 8 tokens, .* samples of 16 tokens": build(tmp_path / "longer", texts),
        "samples of differing lengths": build(tmp_path / "unpacked", texts, pack="none"),
        r"tokenizer bytes, .* tokenizer .*words\.json": build(
            tmp_path / "words", texts, tokenizer=words, eos="none", seq_len=8
        ),
        "has tokens, .* has text": build(tmp_path / "text", texts, tokenizer="none"),
        "same samples twice.*/e, and as .*/e": f"{folder('e')}/",
        "same samples twice.*copy": shutil.copytree(folder("e"), tmp_path / "copy"),
    }
    for message, other in others.items():
        with pytest.raises(UsageError, match=message):
            wdsbuild.Loader({folder("e"): 1, other: 1})


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), None, "much", True, [1]])
def test_a_wrong_weight_is_refused(folder, weight):
    with pytest.raises(UsageError, match=r"weight of .*/e takes a number, 0 or more"):
        opened(folder, {"e": weight, "f": 1})


def test_what_is_no_mixture_is_refused(folder):
    for url, message in [
        ({}, "above 0"),
        ({folder("e"): 0}, "above 0"),
        ([folder("e")], "a dict of"),
        ({1: 1}, "key takes"),
    ]:
        with pytest.raises(UsageError, match=message):
            wdsbuild.Loader(url)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ({"e": 1, "f": 3}, {}, r"other weights: .*/e had 0.5 and now has 0.25.*strict=False"),
        ({"e": 1, "g": 1}, {}, r"another dataset.*/g had 0 and now has 0.5.*strict=False"),
        ("e", {}, "another dataset"),
        ({"e": 1, "f": 1}, {"batch_size": 4}, "global_batch_size=8.*strict=False"),
    ],
)
def test_a_change_needs_strict_false(folder, weights, options, message):
    _, state = run(folder, {"e": 1, "f": 1}, 8, 1, 3)
    with pytest.raises(UsageError, match=message):
        opened(folder, weights, **options).load_state_dict(state)
    for fixed in ({"seed": 1}, {"shuffle": False}):
        with pytest.raises(UsageError, match="Pass the same s"):
            opened(folder, weights, **options, **fixed).load_state_dict(state, strict=False)


def test_a_dataset_that_replaces_another_is_warned_of(folder, capsys):
    _, state = run(folder, "e", 8, 1, 3)
    run(folder, {"e": 1, "g": 1}, 8, 1, 1, state)
    assert not capsys.readouterr().err
    steps, _ = run(folder, "g", 8, 1, 5, state)
    assert "has never read" in capsys.readouterr().err
    assert steps == run(folder, "g", 8, 1, 5)[0]


def test_a_damaged_state_is_refused(folder):
    loader = opened(folder, {"e": 1, "f": 1})
    text = json.dumps(loader.state_dict())
    edits = [
        (r"lanes\":4", r"lanes\":0"),
        ("taken", "took"),
        ("0.5", "-1"),
        ('"step": 0', '"step": 76'),
        ('"{', '"'),
    ]
    for old, new in edits:
        with pytest.raises(UsageError, match="state is damaged"):
            loader.load_state_dict(json.loads(text.replace(old, new)), strict=False)


def test_no_credential_reaches_a_state_a_name_or_an_error(folder):
    with http_server(folder("e")) as server:
        url = server.url.replace("//", "//me:hunter2@") + "?signature=hunter2"
        loader = wdsbuild.Loader({url: 1, folder("f"): 1})
        assert len(list(loader)) == 75
        with pytest.raises(UsageError) as caught:
            loader.load_state_dict(opened(folder, "f").state_dict())
    assert loader.sources[0] == server.url
    assert "hunter2" not in f"{loader.state_dict()} {caught.value}"


@pytest.mark.parametrize(("batch_size", "saved_with"), [(16, None), (16, 24), (6, 64)])
def test_ranks_share_few_blocks(tmp_path, batch_size, saved_with):
    folders = [numbered(tmp_path / str(size), size) for size in (12_000, 7000, 4000)]
    with http_server(tmp_path) as server:
        weights = {f"{server.url}/{one.name}": int(one.name) for one in folders}
        old = wdsbuild.Loader(weights, batch_size=saved_with or 4 * batch_size)
        state = old.state_dict() | {"step": 1}
        for rank in range(4):
            loader = wdsbuild.Loader(weights, batch_size=batch_size, rank=rank, world_size=4)
            loader.load_state_dict(state, strict=False)
            list(loader)
    assert server.bytes_sent < 2 * sum(path.stat().st_size for one in folders for path in shard_paths(one))
