import inspect

import webdataset as wds

import wdsbuild
from wdsbuild.loading.arguments import LoaderKeywords, WebDatasetKeywords


def parameters(function):
    return set(inspect.signature(function).parameters)


def test_the_framework_loaders_name_every_argument_of_loader():
    for loader in (wdsbuild.torch.loader, wdsbuild.jax.loader):
        assert set(LoaderKeywords.__annotations__) == parameters(wdsbuild.Loader) - parameters(loader)


def test_the_keywords_of_webdataset_are_those_of_the_library():
    assert set(WebDatasetKeywords.__annotations__) == parameters(wds.WebDataset) - {"urls", "nodesplitter"}
