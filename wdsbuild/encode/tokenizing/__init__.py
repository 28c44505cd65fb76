"""Text to token ids, and back.

    name ─▶ files ─▶ Vocabulary ─▶ Engine ─▶ Tokenizer ─▶ ids

tokenizer.py   Tokenizer: chooses an engine, and adds each document's BOS and EOS
files.py       finds a tokenizer's files in a folder or on the hub, and names a file that is something else
vocabulary.py  what the files say: the tokens, their roles, and the fingerprint
components.py  the parts of a tokenizer.json: normalizers, pre-tokenizers, post-processors and added tokens
engines.py     the libraries that encode: tokenizers, gigatoken, and the built-in `bytes`
probe.py       checks that gigatoken gives the same ids as tokenizers
excerpts.py    encodes a very long text in overlapping excerpts, to bound memory
advice.py      warnings about a tokenizer whose files disagree
"""
