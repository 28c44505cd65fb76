"""A build, from inputs to manifest. `build.py` reads as this diagram does, and each stage has a file of its name.

    prepare ─▶ tokenize ─▶ token store ─▶ select ─▶ pack ─▶ plan ─▶ shuffle ─▶ write ─▶ accounts

job.py        Job: a call and its options; source.py has its sources
find.py       finds the inputs, and adds the options that stores bring (agreement.py)
make_store.py `tokenize`: the first stage alone, kept as a store
join.py       puts given stores and tokenized files in order, and applies limits to the stores
prepare.py    the start of both commands: parse, find, resolve, load
stages.py     the options, resolved into what each stage takes
identity.py   the keys by which a build and its saved work are known
units.py    cuts sources into the inputs of tokenizing tasks; collect.py puts their results in order
readers.py    who reads each group of files: a worker, a feeder or the driver
no_wrap.py    counts what --pack no-wrap cuts; ragged.py sizes shards of whole documents
quotas.py     how many train samples each source gives
select/       gives each document a assignment: its split, and how much of it is kept
samples/      the packed, mixed and shuffled samples of a split, of which any range can be read
provenance/   writes where each token came from, and counts what sampling left out
planning.py   the stages from the store to the plan, which --dry-run runs too
earlier.py    the datasets that a build goes on from
advice.py     what a build refuses or warns of, once it has a plan
dry_run.py    --dry-run (with estimate.py)
record_types.py  the columns of raw splits, for Arrow and Parquet
space.py      the disk space that a build needs

A task commits one work file that ends in its receipt, and does nothing if that file is there. So to resume is to
run the same tasks again.
"""
