"""Each format's way to cut a file between records, and to decode them.

    OpenFile ─▶ Format.cut ─▶ require_expected_field ─▶ Fragment ─▶ Fragment.records

To add a format, write a file with a Format and its Fragment, and list the Format in `filetypes.FILE_TYPES`.

base.py             Format, and the OpenFile that it is given
records.py          what the formats share in decoding
expected_fields.py  refuses a file in which no record has the field that is wanted
jsontext.py         cuts JSON Lines, JSON arrays and indented objects
json_records.py     decodes them
delimited.py        CSV and TSV
plaintext.py        text files, whole or cut at a separator
separators.py       notices a text file that seems to need a separator
arrow.py            Parquet and Arrow
arrow_batches.py    reads them with pyarrow, in small record batches
arrow_values.py     decodes Arrow's JSON and map values
warc.py             WARC and WET files of a crawl
http.py             the HTTP responses in them
html.py             a page's charset and main text, and .html files
html_cost.py        refuses a page that would take an extractor too long
shards.py           our own tar and MDS shards of text
"""
