"""Each option, defined once for the command line, TOML and Python alike.

values.py    turns what a user typed into a value
option.py    Option: what a declaration says
table.py     the table of the options: Recipe, Reading, Sources and Runtime
keywords.py  the options as typed keywords, which tools/make_reference.py writes
parsing.py   parses options by name, from a call and its --config file
resolve.py   fills in the defaults that depend on other options, and refuses what makes no sense
layouts.py   the names that fields of conversations go by

This package imports only the standard library, so that `--help` answers at once.
"""
