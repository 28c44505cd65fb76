"""--clean and --tag: the rules for web text.

base.py  Cleaner: what each rule set is given, and what it returns
"""
