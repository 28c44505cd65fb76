"""Turn text and conversations into tokenized shards for language models, and load them.

What `__all__` names is public and stays working, as do `wdsbuild.torch.loader` and `wdsbuild.jax.loader`.
Everything else is private.
"""

# The command can handle Ctrl-C only once this file has run, so it imports nothing, not even `typing`.
TYPE_CHECKING = False

__all__ = [
    "Buffer",
    "Dataset",
    "Drop",
    "Error",
    "Loader",
    "Reader",
    "ShardWriter",
    "Tokenizer",
    "__version__",
    "batched",
    "build",
    "stats",
    "stream",
    "tokenize",
    "trace",
    "verify",
    "webdataset",
]

# Names are imported on first use, so that `--help` does not wait for numpy, nor a build for torch.
_HOMES = {
    "Buffer": "pack.buffer",
    "Dataset": "loading.dataset",
    "Drop": "curate.transform",
    "Error": "errors",
    "Loader": "loading.loader",
    "Reader": "reader",
    "ShardWriter": "containers.webdataset.writer",
    "Tokenizer": "encode.tokenizing.tokenizer",
    "__version__": "version",
    "batched": "curate.transform",
    "build": "pipeline.build",
    "stats": "inspection.stats",
    "stream": "loading.streaming",
    "tokenize": "pipeline.make_store",
    "trace": "inspection.trace",
    "verify": "inspection.verify",
    "webdataset": "loading.stock",
}

if TYPE_CHECKING:
    from wdsbuild.containers.webdataset.writer import ShardWriter
    from wdsbuild.curate.transform import Drop, batched
    from wdsbuild.encode.tokenizing.tokenizer import Tokenizer
    from wdsbuild.errors import Error
    from wdsbuild.inspection.stats import stats
    from wdsbuild.inspection.trace import trace
    from wdsbuild.inspection.verify import verify
    from wdsbuild.loading.dataset import Dataset
    from wdsbuild.loading.loader import Loader
    from wdsbuild.loading.stock import webdataset
    from wdsbuild.loading.streaming import stream
    from wdsbuild.pack.buffer import Buffer
    from wdsbuild.pipeline.build import build
    from wdsbuild.pipeline.make_store import tokenize
    from wdsbuild.reader import Reader
    from wdsbuild.version import __version__
else:

    def __getattr__(name: str) -> object:
        import importlib

        if name in _HOMES:
            return getattr(importlib.import_module(f"wdsbuild.{_HOMES[name]}"), name)
        if name in ("torch", "jax", "errors", "version"):
            return importlib.import_module(f"wdsbuild.{name}")
        raise AttributeError(f"module 'wdsbuild' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "jax", "torch"]
