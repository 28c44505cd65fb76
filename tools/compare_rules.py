#!/usr/bin/env python3
"""Compares the rule sets gopher, c4 and fineweb with datatrove's, on English pages in JSON Lines files.

datatrove runs with FineWeb's settings in an environment of its own, and downloads nothing:

    uv venv /tmp/datatrove
    uv pip install --python /tmp/datatrove/bin/python datatrove==0.10.1 spacy regex 'xxhash<4'
    python tools/compare_rules.py --python /tmp/datatrove/bin/python pages.jsonl

Each rule set is given every page as it is. The last row is all three in turn, with FineWeb's on C4's text.
"""

import argparse
import gzip
import json
import subprocess
import sys
from collections import Counter

SERVE = "--serve-datatrove"
RULE_SETS = ("gopher", "c4", "fineweb")


def datatrove_results(texts: list[str]) -> dict[str, list]:
    """Each rule set's failure for each page, and C4's texts."""
    from datatrove.data import Document
    from datatrove.pipeline import filters

    def failure(document: Document, *steps: object) -> str | None:
        for step in steps:
            if (result := step.filter(document)) is not True:
                return result[1]
        return None

    gopher = filters.GopherRepetitionFilter(), filters.GopherQualityFilter()
    c4 = filters.C4QualityFilter(filter_no_terminal_punct=False)
    fineweb = filters.FineWebQualityFilter()
    documents = [Document(text, "") for text in texts]
    return {
        "gopher": [failure(document, *gopher) for document in documents],
        "fineweb": [failure(document, fineweb) for document in documents],
        "c4": [failure(document, c4) for document in documents],  # This rewrites the documents.
        "fineweb after c4": [failure(document, fineweb) for document in documents],
        "texts": [document.text for document in documents],
    }


def our_results(texts: list[str]) -> dict[str, list]:
    from wdsbuild.curate.clean.base import Pages
    from wdsbuild.curate.clean.c4 import C4
    from wdsbuild.curate.clean.fineweb import FineWeb
    from wdsbuild.curate.clean.gopher import Gopher

    pages = Pages(texts, ["en"] * len(texts))
    c4 = C4()(pages)
    return {
        "gopher": Gopher()(pages).failures,
        "fineweb": FineWeb()(pages).failures,
        "c4": c4.failures,
        "fineweb after c4": FineWeb()(Pages(c4.texts, pages.languages)).failures,
        "texts": c4.texts,
    }


def report(ours: dict[str, list], theirs: dict[str, list]) -> None:
    for results in ours, theirs:
        in_turn = zip(results["gopher"], results["c4"], results["fineweb after c4"], strict=True)
        results["all three"] = [gopher or c4 or fineweb for gopher, c4, fineweb in in_turn]

    for name in *RULE_SETS, "all three":
        pairs = list(zip(ours[name], theirs[name], strict=True))
        differences = Counter((our, their) for our, their in pairs if (our is None) != (their is None))
        kept = f"we keep {ours[name].count(None)}, datatrove {theirs[name].count(None)}"
        print(f"{name}: the same verdict for {1 - differences.total() / len(pairs):.2%} of {len(pairs)} pages; {kept}")
        for (our, their), count in differences.most_common() if name in RULE_SETS else ():
            print(f"  {count:5} dropped only by {'us' if our else 'datatrove'}: {our or their}")

    both_keep = [page for page, failure in enumerate(ours["c4"]) if not failure and not theirs["c4"][page]]
    same = sum(ours["texts"][page] == theirs["texts"][page] for page in both_keep)
    print(f"c4's text: the same for {same} of the {len(both_keep)} pages that both keep")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", help="JSON Lines, plain or .gz")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has datatrove and spaCy")
    parser.add_argument("--field", default="text", help="the field that holds the text")
    options = parser.parse_args()

    texts = []
    for path in options.files:
        with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as lines:
            texts += [json.loads(line)[options.field] for line in lines if line.strip()]
    if not texts:
        parser.error("the files hold no pages")

    child = subprocess.run(
        [options.python, __file__, SERVE], input=json.dumps(texts), stdout=subprocess.PIPE, text=True
    )
    if child.returncode:
        sys.exit(f"datatrove failed in {options.python}. See --help for how to install it.")
    report(our_results(texts), json.loads(child.stdout))


if __name__ == "__main__":
    if sys.argv[1:] == [SERVE]:
        json.dump(datatrove_results(json.load(sys.stdin)), sys.stdout)
    else:
        main()
