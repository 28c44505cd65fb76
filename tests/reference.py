"""The slow, obvious builder that the fast one must equal. A context here is a list of pieces of documents."""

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
