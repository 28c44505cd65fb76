"""Records to documents, and documents to columns of tokens. Nothing downstream asks which kind a document was.

    record ─▶ the encoder's mapper ─▶ content ─▶ Encoder.encode ─▶ Rows

base.py        what an encoder is, and the options that choose one
table.py       the table of the encoders
text.py        plain text
characters.py  text that stays text, for --tokenizer none
raw.py         records that stay records, for --raw
examples.py    fine-tuning examples, with their loss masks
template.py    --template and --completion: a record's fields, filled into text, as an Example
chat/          --chat: a conversation, rendered by a chat template, as an Example
pairs.py       --preference: a prompt with two answers
own_text.py    what a record itself says, for --near-dedup and --decontaminate
masks.py       an Example's ids, and which of them are trained
"""
