"""Text to token ids, and back.

    name ─▶ files ─▶ Vocabulary ─▶ Engine ─▶ Tokenizer ─▶ ids

tokenizer.py   Tokenizer: chooses an engine, and adds each document's BOS and EOS
files.py       finds a tokenizer's files in a folder or on the hub
foreign.py     recognizes files that are no tokenizer.json
vocabulary.py  what the files say: the tokens, their roles, and the fingerprint
added.py       the added tokens, merged from tokenizer.json and the configs
components.py  reads the normalizers, pre-tokenizers and post-processors
canonical.py   one spelling of a tokenizer's settings, for the fingerprint
engines.py     the libraries that encode: tokenizers, gigatoken, and the built-in `bytes`
probe.py       checks that gigatoken gives the same ids as tokenizers
agreement.py   the characters on which they are known to agree; other texts go to tokenizers
excerpts.py    encodes a very long text in overlapping excerpts, to bound memory
advice.py      warnings about a tokenizer whose files disagree
"""
