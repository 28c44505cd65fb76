"""Each format's way to cut a file between records, and to decode them.

    bytes ─▶ jsontext | delimited | plaintext | columnar ─▶ marks ─▶ fragments ─▶ records

whole_tables.py  refuses a JSON object that is a table stored by columns
jsontext.py      cuts JSON Lines, JSON arrays and indented objects
delimited.py     cuts CSV and TSV
plaintext.py     cuts text files at a separator
separators.py    notices a text file that seems to need a separator
columnar.py      reads Parquet and Arrow
arrow_slices.py  cuts large Arrow record batches into small ones
marks.py         refuses a file in which no record has the field that is wanted
records.py       decodes fragments into records
arrow_values.py  decodes Arrow's JSON and map values
long_records.py  decodes a very long text without making it one `str`
"""
