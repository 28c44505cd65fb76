from typing import Literal, get_args, get_origin, get_type_hints

from wdsbuild.containers.table import CONTAINERS
from wdsbuild.options.keywords import BuildKeywords, ReaderKeywords
from wdsbuild.options.table import OPTIONS, OUTPUT_FORMATS, PACKS, reader_options
from wdsbuild.pack.packers import PACKERS


def test_the_typed_keywords_are_the_options():
    assert get_type_hints(ReaderKeywords).keys() == set(reader_options())
    hints = get_type_hints(BuildKeywords)
    assert hints.keys() == {"config", *OPTIONS}
    for name in OPTIONS:
        literals = [value for kind in get_args(hints[name]) if get_origin(kind) is Literal for value in get_args(kind)]
        assert literals == list(OPTIONS[name].choices)


def test_the_choices_are_the_tables():
    assert list(OUTPUT_FORMATS) == list(CONTAINERS)
    assert set(PACKS) == {"concat", "no-wrap", *PACKERS}
