"""A build, from inputs to manifest. `build.py` reads as the table of contents.

    inputs ─▶ encode ─▶ spool ─▶ [dedup] ─▶ plan ─▶ [shuffle] ─▶ write ─▶ publish

Each stage is a stream of tasks that know nothing of the executor. A task commits one work file that ends in its
receipt, and does nothing if that file is there: to resume is to run the same tasks again.
"""
