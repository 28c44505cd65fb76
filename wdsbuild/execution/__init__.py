"""Running tasks so that any of them can be run again. Nothing here knows of documents or shards.

    stage ─▶ Runner ─▶ Executor: this process, worker processes, or Ray
               └─▶ WorkDirectory: a file for each task, which ends in its receipt

runner.py     Runner: what a stage is given to run its tasks with
work.py       the work directory, and receipts
exchange.py   regroups more rows than fit in memory by a key
executor.py   what a task is, and what an executor does with it
processes.py  worker processes on this machine, and the feeds that share out one stream among them
cluster.py    Ray
machine.py    the cores and memory that we may use
progress.py   what a build says while it runs
"""
