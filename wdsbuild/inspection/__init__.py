"""Looking at a finished dataset: its summary, its samples decoded, its soundness, and the report of it all.

    manifest ─▶ summary ──┬─▶ inspect
    samples ──▶ decoding ─┴─▶ report
    manifest and every shard ─▶ verify

summary.py         a manifest or an estimate in a few lines of text
decoding.py        samples as text, marked by document and by what is trained
inspect.py         `wdsbuild inspect`: the summary and some decoded samples
report.py          `wdsbuild report`: the values of the web page
report.html.jinja  that page's template
trace.py           `wdsbuild trace`: from samples to records, and back
diff.py            `wdsbuild diff`: the options and the documents of two datasets, compared
verify.py          `wdsbuild verify`: checks every byte against the manifest
cross_checks.py    what `verify` can check of a manifest that has no checksum
"""
