"""Each option, defined once for the command line, TOML and Python alike.

values.py    turns what a user typed into a value
option.py    Option: what a declaration says
fields.py    the table of the options: Recipe, Reading, Sources and Runtime
formats.py   what each --format implies, and what it cannot hold
keywords.py  the options as typed keywords, which tools/make_reference.py writes
parsing.py   parses options by name, and says which is unknown or wrong
config.py    reads --config, and lays the call over it
resolve.py   fills in the defaults that depend on other options, and refuses what makes no sense

This package imports only the standard library, so that `--help` answers at once.
"""
