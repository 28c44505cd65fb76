"""The flows of `build` and `tokenize`.

    prepare ─▶ open the output ─▶ tokenize ─▶ select ─▶ pack ─▶ plan ─▶ shuffle ─▶ write ─▶ commit
    (parse, find, resolve, load)

build.py          `build`, which reads as the diagram does
make_store.py     `tokenize`: the same as far as the token store, which it keeps
dry_run.py        --dry-run: the same as far as the plan

prepare.py        the start of both commands
job.py            Job: a call, parsed and resolved
config.py         reads --config
source.py         Source: inputs that are read alike and go to one place
find.py           finds each source's files and stores
inherit.py        the options that stores and earlier datasets bring
queries.py        what --where, --repeat and --group-by ask of a source's attributes
identity.py       the keys by which a build and its saved work are known

join.py           one token store for each source, of its stores and its text
selectors.py      the table of the selectors
stages.py         what the stages from the store to the plan are given, and their order
pack.py           counts each source's samples
budget.py         each source's quota under --mix and --max-tokens, and the documents that fill it
plan.py           each sample's shard
samples.py        a split's packed, mixed and shuffled samples, of which any range can be read
fields.py         --tokenizer none: each document's id and attributes
write.py          the task for each shard
provenance.py     the tasks that write where each token came from
funnels.py        each source's count of records by their fate, with examples
id_tables.py      the tables in which `trace` looks up a record by its id
accounts.py       the ledger and the manifest
recipe_file.py    writes recipe.toml, and checks a call that is made from one
recorded_call.py  a call as recipe.toml records it
stamps.py         that file's stamps of the inputs, and their comparison
advice.py         what a build refuses or warns of
space.py          the disk space that a build needs

A task commits work files that end in their receipts, and skips each one that is there already. So to resume is to
run the same tasks again.
"""
