"""Looking at a finished dataset: its summary, its samples decoded, its soundness, and the report of it all.

summary.py       a manifest or an estimate in a few lines of text
inspect.py       `wdsbuild inspect`: the summary, and samples as text, marked by document and by what is trained
dropped.py       `inspect --dropped`: records that were left out, read again from the inputs
stats.py         `wdsbuild stats`: documents and tokens by an attribute, and under a filter
population.py    the attributes of all the documents of stores or a dataset, a part at a time
distribution.py  exact counts by value or by quantile, for `stats` and the report
report.py        `wdsbuild report`: the values of the web page, whose templates lie beside it
trace.py         `wdsbuild trace`: from samples to records, and back
diff.py          `wdsbuild diff`: the options and the documents of two datasets, compared
verify.py        `wdsbuild verify`: checks every byte against the manifest
stores.py        `verify` and `inspect` of a token store
"""
