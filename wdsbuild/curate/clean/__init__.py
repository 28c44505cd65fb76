"""--clean and --tag: the rules for web text.

base.py           Cleaner: what each rule set is given, and what it returns
table.py          the names, their order, and the cleaner that each stands for
step.py           the step that runs the cleaners on records
pieces.py         runs a cleaner on texts of any length
language.py       `language`
gopher.py         `gopher`
c4.py             `c4`
fineweb.py        `fineweb`
rules.py          what those three share: their attribute, languages and lines
tokens.py         cuts pages into words and punctuation marks
ngrams.py         finds the n-grams that repeat within a page
pii.py            `pii`
blocklist.py      `blocklist`
classifier.py     `classifier`
fasttext_file.py  checks a fastText model's file before the library loads it
"""
