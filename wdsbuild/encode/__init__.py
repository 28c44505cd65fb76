"""Records to documents, and documents to columns of tokens. Nothing downstream asks which kind a document was.

    record ─▶ the encoder's mapper ─▶ content ─▶ Encoder.encode ─▶ Rows

encoder.py   Encoder, the encoders of text and of raw records, and the table that chooses one
fim.py       --fim: the encoder of text in fill-in-the-middle order
examples.py  the encoders of fine-tuning examples and of preference pairs
template.py  --template and --completion: a record's fields, filled into text, as an Example
chat/        --chat: a conversation, rendered by a chat template, as an Example
own_text.py  what a record itself says, for --near-dedup and --decontaminate
masks.py     an Example's ids, and which of them are trained
labels.py    the fields by which a record calls its answer bad
tokenizing/  Tokenizer: text to ids
"""
