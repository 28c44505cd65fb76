"""The slow, obvious builder that the fast one must equal. A context here is a list of pieces of documents."""

from itertools import chain, groupby

import xxhash


def route(documents, fraction=0.1, seed=0):
    splits = {"train": [], "validation": []}
    for text in documents:
        share = xxhash.xxh3_128_intdigest(text.encode(), seed) / 2**128
        splits["validation" if share < fraction else "train"].append(text)
    return splits


def as_bytes(text):
    return [*text.encode(), 256]


def pack(documents, mode, width, remainder="drop"):
    if mode in ("pad", "none"):
        return [[ids[:width] if mode == "pad" else ids] for ids in documents]
    if mode == "best-fit":
        return best_fit(documents, width)
    contexts, room = [[]], width
    for ids in documents:
        while ids:
            piece, ids = ids[:room], ids[room:] if mode == "concat" else []
            contexts[-1].append(piece)
            room -= len(piece)
            if not room:
                contexts, room = [*contexts, []], width
    return contexts if contexts[-1] and remainder == "pad" else contexts[:-1]


def best_fit(documents, width):
    pieces = [ids[at : at + width] for ids in documents for at in range(0, len(ids), width)]
    bins = []  # Most recently used first, which is how ties are broken.
    for number in sorted(range(len(pieces)), key=lambda number: -len(pieces[number])):
        used = {id(numbers): sum(len(pieces[n]) for n in numbers) for numbers in bins}
        fitting = [numbers for numbers in bins if used[id(numbers)] + len(pieces[number]) <= width]
        chosen = max(fitting, key=lambda numbers: used[id(numbers)], default=[])
        bins = [[*chosen, number], *(numbers for numbers in bins if numbers is not chosen)]
    return [[pieces[number] for number in numbers] for numbers in sorted(map(sorted, bins))]


def columns(contexts, width=None, pad=256, left=False):
    """The ids, segment ids and loss mask of each context."""
    result = {"input_ids.npy": [], "segment_ids.npy": [], "loss_mask.npy": []}
    for pieces in contexts:
        tokens = [(id, segment, 1) for segment, piece in enumerate(pieces, 1) for id in piece]
        padding = [(pad, 0, 0)] * ((width or len(tokens)) - len(tokens))
        for column, values in zip(result.values(), zip(*(padding + tokens if left else tokens + padding))):
            column.append(list(values))
    return result


# Choosing by attributes. A document here is a record with `text`, and `ids` for its tokens.


def routing_value(record, group_by=None, seed=0):
    group = record.get(group_by)
    text = record["text"] if group is None else f"group\0{group}"
    return xxhash.xxh3_128_intdigest(text.encode(), seed) >> 64


def seeded_hash(value, seed, purpose):
    value ^= xxhash.xxh3_64_intdigest(f"{purpose}:{seed}".encode())
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def repeat_count(times, routing, seed):
    return int(times) + ((seeded_hash(routing, seed, "repeat") >> 11) / 2**53 < times % 1)


def sample(counts, routing, weights, amount, seed):
    """How often each document is used before the tail, and the documents of the tail, for a source to give `amount`."""
    uses = sorted(
        (seeded_hash(routing[number], seed, "sample") // count + use * ((2**64 - 1) // count), number)
        for number, count in enumerate(counts)
        for use in range(count)
    )
    passes, rest = divmod(amount, sum(weights[number] for _, number in uses))
    taken = [passes * count for count in counts]
    for _, equal in groupby(uses if rest else [], key=lambda use: use[0]):
        numbers = [number for _, number in equal]
        rest -= sum(weights[number] for number in numbers)
        if rest <= 0:
            return taken, numbers
        for number in numbers:
            taken[number] += 1
    return taken, []


def laps(counts, tail=()):
    """The documents of each lap of a small source, in their order; and then the tail."""
    kept = [number for number, count in enumerate(counts) if count or number in tail]
    most = max([1, *counts])
    per_lap = 2 if most > 1 else 1
    rounds = [[] for _ in range(most * per_lap)]
    for index, number in enumerate(kept):
        for use in range(counts[number]):
            own = range(use * len(rounds) // counts[number], (use + 1) * len(rounds) // counts[number])
            rounds[own[index * len(own) // len(kept)]].append(number)
    return [*(list(chain(*rounds[first : first + per_lap])) for first in range(0, len(rounds), per_lap)), list(tail)]
