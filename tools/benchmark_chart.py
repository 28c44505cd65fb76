"""The README's chart: wall times of one run of the benchmark, as an SVG."""

from html import escape

BARS = {
    "floor": ("tokenizers alone", "writes nothing"),
    "fast": ("wdsbuild[fast]", "packed, compressed, checksummed shards"),
    "stock": ("wdsbuild", "the same shards"),
    "litdata": ("litdata", "uncompressed ids"),
    "datatrove": ("datatrove", "uncompressed ids"),
}
"""By contender: its label, and what it writes."""

WIDTH, LEFT, LONGEST, TOP, ROW = 700, 130, 490, 44, 34


def chart(seconds, title):
    """`seconds` has the median wall time of each contender."""
    rows = sorted(BARS, key=seconds.get)
    height = TOP + ROW * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="14" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="26" font-weight="bold">{escape(title)}</text>',
    ]
    for number, name in enumerate(rows):
        label, writes = BARS[name]
        y = TOP + ROW * number
        length = round(LONGEST * seconds[name] / seconds[rows[-1]])
        colour = "#1f62b4" if label.startswith("wdsbuild") else "#6b727b"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 18}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="26" fill="{colour}"/>',
            f'<text x="{LEFT + 8}" y="{y + 17}" font-size="11" fill="#fff">{escape(writes)}</text>',
            f'<text x="{LEFT + length + 8}" y="{y + 18}">{seconds[name]:.1f} s</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
