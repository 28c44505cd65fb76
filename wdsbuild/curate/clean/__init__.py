"""--clean and --tag: the rules for web text.

base.py      Cleaner: what each rule set is given, and what it returns
table.py     the names, their order, and the cleaner that each stands for
step.py      the step that runs the cleaners on records
pieces.py    runs a cleaner on texts of any length
language.py  `language`
"""
