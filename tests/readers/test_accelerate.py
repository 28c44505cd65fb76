"""The readers under Accelerate and transformers' Trainer, on two ranks."""

import pytest

from tests.loading.common import numbered, on_two_ranks

pytest.importorskip("accelerate")

SAMPLES = 48

RANK = """
import json, sys
import torch, transformers
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, IterableDataset
import wdsbuild
from tests.loading.common import numbers_in
from tests.readers.models import tiny_model

folder, samples, scratch = sys.argv[1:]
accelerator = Accelerator(cpu=True)
sharding = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=False))
own = {"rank": accelerator.process_index, "world_size": 2}
alone = {"rank": 0, "world_size": 1}

def stream(**ranks):
    return wdsbuild.stream(iter([f"{n:07d}" for n in range(int(samples))]), "bytes", 8, shuffle_buffer=9, **ranks)

def shards(**ranks):
    return wdsbuild.webdataset(folder, **ranks).map(lambda sample: sample["input_ids.npy"].astype("int64"))

class Wrapped(IterableDataset):
    def __init__(self, items, convert):
        self.items, self.convert = items, convert

    def __iter__(self):
        return (one for item in self.items for one in self.convert(item))

def rows(**ranks):
    return Wrapped(wdsbuild.Loader(folder, batch_size=4, **ranks), lambda batch: batch["input_ids"])

def read(dataset, by=accelerator, **options):
    try:
        return [n for batch in by.prepare(DataLoader(dataset, batch_size=4, **options)) for n in numbers_in(batch)]
    except wdsbuild.Error as error:
        return str(error)

def trained(dataset, steps):
    numbers, model = [], tiny_model()
    note = lambda _, __, given: numbers.extend(numbers_in(given["input_ids"]))
    model.register_forward_pre_hook(note, with_kwargs=True)
    arguments = transformers.TrainingArguments(
        scratch, use_cpu=True, per_device_train_batch_size=4, num_train_epochs=1, max_steps=steps, save_strategy="no"
    )
    transformers.Trainer(model, arguments, train_dataset=dataset).train()
    return numbers

def example(ids):
    return {"input_ids": ids, "labels": ids}

loader = accelerator.prepare(wdsbuild.torch.loader(folder, batch_size=4))
print(json.dumps({
    "stream": read(stream()),
    "stream, forked": read(stream(), num_workers=2, multiprocessing_context="fork"),
    "stream, spawned": read(stream(), num_workers=1, multiprocessing_context="spawn"),
    "stream, no dispatch": read(stream(), sharding),
    "stream, alone": read(stream(**alone)),
    "stream, not prepared": [n for batch in DataLoader(stream(), batch_size=4) for n in numbers_in(batch)],
    "webdataset": read(shards().shuffle(9)),
    "webdataset, forked": read(shards(), num_workers=2, multiprocessing_context="fork"),
    "webdataset, alone, no dispatch": read(shards(**alone), sharding),
    "torch.loader": [n for batch in loader for n in numbers_in(batch["input_ids"])],
    "Loader, alone": read(rows(**alone)),
    "refused": [read(stream(**own), sharding), read(shards(), sharding), read(rows(), sharding)],
    "Trainer, stream": trained(Wrapped(stream(), lambda ids: [example(ids)]), int(samples) // 8),
    "Trainer, webdataset": trained(shards().map(example), -1),
    "Trainer, Dataset": trained(wdsbuild.Dataset(folder, fields="labels"), -1),
}))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("accelerate")
    return on_two_ranks(RANK, numbered(scratch / "out", SAMPLES, shards=2), str(SAMPLES), scratch)


def test_two_ranks_get_every_sample_once(ranks):
    first, second = ranks
    seen = {case: sorted(first[case] + second[case]) for case in first if case != "refused"}
    assert len(seen) == 14
    assert seen == {case: list(range(SAMPLES)) for case in seen}


def test_what_would_lose_samples_is_refused(ranks):
    reasons = ["only a part of the data", "dispatch_batches=False", "share them out again"]
    for rank in ranks:
        for reason, refusal in zip(reasons, rank["refused"], strict=True):
            assert reason in refusal and "rank=0, world_size=1" in refusal
