"""Gives each document of the token stores an assignment: its split, how much of it is kept, or why it is left out.

    token stores ─▶ route ─▶ Selection ─▶ selector ─▶ Selection ─▶ … ─▶ KeptDocuments

routing.py    the first assignments, by routing value; and --validation-tokens, which moves the cut-off
selection.py  Selection: the assignments of all documents, by span; and what a selector is
dedup.py      the selector of exact copies
near.py       the selector of near-copies
leaks.py      the selectors that keep train apart from what is held out, here and in earlier datasets
matching.py   the search for given texts and their near-copies, which those use
groups.py     --group-by: a group's routing value, and the selectors that keep it on one side over several builds
query.py      the selectors of --where and --repeat, which evaluate an expression over attributes
sampling.py   how many times each document is used, under a budget or in a mix
threshold.py  the search for the hash up to which documents have a given number of tokens
kept.py       KeptDocuments: what is left of one source for one split, ready to be packed

Nothing is changed in place. Each selector writes new assignments beside the store, and returns a new Selection.
"""
