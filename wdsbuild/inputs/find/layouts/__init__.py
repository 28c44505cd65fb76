"""Folders that other tools write, in which not every data file holds live rows.

    files ─▶ sift ─▶ delta ─▶ tables ─▶ spark ─▶ caches ─▶ sides ─▶ files left out, each with its reason

tree.py      what lies beside and above the files
delta.py     Delta tables, by their log
delta_log.py the program that reads such a log with `deltalake`
spark.py     the commit records of Spark and Databricks
tables.py    Iceberg and Hudi tables, which are refused
caches.py    the caches of Hugging Face `datasets` and of the hub
sides.py     Dolma's and RedPajama's folders of scores
sift.py      applies them all to the files of one input
members.py   the same layouts within an archive
"""
