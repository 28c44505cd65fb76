"""Our Megatron files in megatron-core's own readers."""

import itertools
import os
import re
import shlex
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from tests import reference
from tests.corpora import build, save, texts
from tests.pipeline.test_real_tokenizers import stock_encoder
from wdsbuild.cli import main

pytest.importorskip("megatron.core")

import torch.distributed
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
from megatron.core.datasets.utils import get_blend_from_list

LENGTH = 32


@pytest.fixture
def process_group(monkeypatch):
    """A blend needs one."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def train_set(out, samples=None, cache=None):
    """As Megatron-LM makes it of --data-args-path and --split 100,0,0."""
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=LENGTH,
        blend=get_blend_from_list((out / "train.blend").read_text().split()),
        split="100,0,0",
        path_to_cache=cache,
        tokenizer=SimpleNamespace(vocab_size=257, eod=256, eos=256, unique_identifiers={"class": "bytes"}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [samples, 0, 0], lambda: True, config).build()[0]


def ids_of(sample):
    return [*sample["tokens"].tolist(), int(sample["labels"][-1])]


def reference_samples(dataset, documents):
    """What a GPTDataset must give, in the orders that it drew, if its file holds `documents`."""
    assert set(dataset.document_index.tolist()) == set(range(len(documents)))
    ids = [id for number in dataset.document_index for id in documents[number]]
    return [ids[number * LENGTH : (number + 1) * LENGTH + 1] for number in dataset.shuffle_index.tolist()]


@pytest.mark.parametrize(("tokenizer", "dtype"), [("bytes", np.uint16), ("FacebookAI/xlm-roberta-base", np.int32)])
def test_the_files_are_the_builders_and_the_cards_lines_read_them(tmp_path, monkeypatch, tokenizer, dtype):
    corpus = [text.replace("</s>", "") for text in texts(60)]
    out = tmp_path / "out"
    build(save(tmp_path / "a.jsonl", corpus), out, format="megatron", tokenizer=tokenizer, shards=2)
    train = reference.route(corpus)["train"]
    if tokenizer == "bytes":
        documents = list(map(reference.as_bytes, train))
    else:
        documents = [[0, *ids, 2] for ids in map(stock_encoder(tokenizer), train)]

    monkeypatch.chdir(out)
    names = {}
    exec(re.search("```python\n(.*)```", (out / "README.md").read_text(), re.DOTALL)[1], names)
    assert [ids.tolist() for shard in names["shards"] for ids in shard[0 : len(shard)]] == documents

    builder = IndexedDatasetBuilder(str(tmp_path / "stock.bin"), dtype=dtype)
    for ids in documents[: len(names["shards"][0])]:
        builder.add_document(ids, [len(ids)])
    builder.finalize(str(tmp_path / "stock.idx"))
    for ending in ("bin", "idx"):
        assert (out / f"train-000000.{ending}").read_bytes() == (tmp_path / f"stock.{ending}").read_bytes()


def test_one_prefix_also_after_an_overwrite(tmp_path):
    out = tmp_path / "out"
    for seed in (0, 1):  # As many documents each time, or Megatron would not look in its cache.
        corpus = texts(40, seed, words=20 + 20 * seed)
        build(save(tmp_path / "a.jsonl", corpus), out, format="megatron", validation_frac=0, overwrite=True)
        documents = list(map(reference.as_bytes, corpus))
        dataset = train_set(out)
        assert (out / "train-000000/cache").is_dir()
        assert len(dataset) == (sum(map(len, documents)) - 1) // LENGTH
        assert [ids_of(dataset[number]) for number in range(len(dataset))] == reference_samples(dataset, documents)


def printed_cache(shown):
    flags = shlex.split(re.search("# For Megatron-LM: (.*)", shown)[1])
    return flags[flags.index("--data-cache-path") + 1]


def documents_reached(dataset):
    return sum(dataset[number]["labels"].tolist().count(256) for number in range(len(dataset)))


def test_the_printed_cache_is_never_stale(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "out"
    command = "build a.jsonl --out out --format megatron --tokenizer bytes --validation-frac 0 --overwrite --workers 1"
    caches = []
    for words in (5, 50):  # As many documents each time, or Megatron would not look in its cache.
        corpus = texts(200, words=words)
        save(tmp_path / "a.jsonl", corpus)
        assert main(command.split()) == 0
        caches.append(printed_cache(capsys.readouterr().out))
        documents = list(map(reference.as_bytes, corpus))
        for cache in (caches[-1], f"scratch/{os.path.basename(caches[-1])}", caches[0]):
            dataset = train_set(out, cache=cache)
            assert os.listdir(cache) and documents_reached(dataset) >= 195
            assert [ids_of(dataset[n]) for n in range(len(dataset))] == reference_samples(dataset, documents)
    stale = train_set(out, cache=f"scratch/{os.path.basename(caches[0])}")
    assert len(stale) < len(dataset) / 4
    assert os.path.normpath(f"out/{printed_cache((out / 'README.md').read_text())}") == os.path.relpath(caches[1])


def test_a_path_with_a_space_stops_megatron_until_a_link_is_indexed(tmp_path, process_group, capsys):
    corpus = texts(40)
    build(save(tmp_path / "a.jsonl", corpus), tmp_path / "first", format="megatron", validation_frac=0)
    out = shutil.move(tmp_path / "first", tmp_path / "my data")
    assert main(["index", str(out)]) == 0 and "Then run `wdsbuild index`" in capsys.readouterr().err
    with pytest.raises(AssertionError):
        train_set(out)
    (tmp_path / "link").symlink_to(out)
    assert main(["index", str(tmp_path / "link")]) == 0
    dataset = train_set(out, cache=printed_cache(capsys.readouterr().out))
    documents = list(map(reference.as_bytes, corpus))
    assert [ids_of(dataset[number]) for number in range(len(dataset))] == reference_samples(dataset, documents)


def test_a_blend_gives_the_asked_shares(tmp_path, process_group):
    large, small = texts(90, 1), texts(6, 2)
    mix = {str(save(tmp_path / "large.jsonl", large)): 3, str(save(tmp_path / "small.jsonl", small)): 7}
    out = tmp_path / "out"
    manifest = build(None, out, mix=mix, format="megatron", shards=4, validation_frac=0)
    shards = manifest["splits"]["train"]["shards"]
    assert [shard["source"] for shard in shards] == [0, 0, 0, 1]
    documents = map(reference.as_bytes, large + small)
    blend = train_set(out, 500)
    samples = [ids_of(blend[number]) for number in range(500)]
    wanted = [
        reference_samples(dataset, list(itertools.islice(documents, shard["samples"])))
        for dataset, shard in zip(blend.datasets, shards)
    ]
    assert samples == [wanted[shard][at] for shard, at in zip(blend.dataset_index[:500], blend.dataset_sample_index)]
    drawn = Counter(shards[shard]["source"] for shard in blend.dataset_index[:500])
    assert [drawn[0], drawn[1]] == pytest.approx([150, 350], abs=2)


def test_each_way_of_validating_has_its_blend(tmp_path, process_group):
    out = tmp_path / "out"
    mix = {str(save(tmp_path / f"{seed}.jsonl", texts(90, seed))): 1 for seed in (1, 2)}
    shards = build(None, out, mix=mix, format="megatron", validation_frac=0.2)["splits"]["validation"]["shards"]

    def validation_set(blend, samples):
        config = GPTDatasetConfig(
            random_seed=0,
            sequence_length=LENGTH,
            blend_per_split=[None, get_blend_from_list((out / blend).read_text().split()), None],
            full_validation=samples is None,
            tokenizer=SimpleNamespace(vocab_size=257, eod=256, eos=256, unique_identifiers={"class": "bytes"}),
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
        )
        return BlendedMegatronDatasetBuilder(GPTDataset, [0, samples, 0], lambda: True, config).build()[1]

    epoch = sum((shard["bytes"] // 2 - 1) // LENGTH for shard in shards)
    assert len(shards) == 2
    assert len(validation_set("validation.full.blend", None)) == epoch
    assert len(validation_set("validation.blend", 3 * epoch)) >= 3 * epoch
