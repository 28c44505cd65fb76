"""Gives each document of the token stores a assignment: its split, how much of it is kept, or why it is left out.

    token stores ─▶ route ─▶ Selection ─▶ selector ─▶ Selection ─▶ … ─▶ KeptDocuments

spans.py      Span: the documents that one task looks at, and their assignments
route.py      the first assignments: routing and trimming
selection.py  Selection: the assignments of all documents; and what a selector is
selectors.py  the table of the selectors
dedup.py      the selector of exact copies
near.py       the selector of near-copies
hold_out.py   --validation-tokens: moves documents from train to a held-out split
leaks.py      the selectors that keep train apart from what is held out, here and in earlier datasets
matching.py   the search for given texts and their near-copies, which those use
kept.py       KeptDocuments: what is left of one source for one split, ready to be packed

Nothing is changed in place. Each step writes new assignments beside the store, and returns a new Selection.
"""
