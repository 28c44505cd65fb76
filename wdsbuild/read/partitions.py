"""Hive partitions: a folder such as `lang=en` gives a field to every record below it."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, urlsplit

from wdsbuild import storage
from wdsbuild.read.mappers import as_fields, fold

Partitions = dict[str, object]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?\d{1,10}", re.ASCII)


def partitions_of(paths: Sequence[str]) -> list[Partitions]:
    """The fields of each file. As in pyarrow, a field is an integer if all its values fit 32 bits, and else a string.

    >>> partitions_of(["t/year=2020/zip=01/a.csv", "t/year=2021/zip=N%201/a.csv"])
    [{'year': 2020, 'zip': '01'}, {'year': 2021, 'zip': 'N 1'}]
    """
    spelled = [_spelled(path) for path in paths]
    strings = {key for own in spelled for key, value in own.items() if value != _NULL and not _is_integer(value)}
    return [
        {key: None if value == _NULL else value if key in strings else int(value) for key, value in own.items()}
        for own in spelled
    ]


def with_partitions(record: object, partitions: Partitions, text_key: str) -> object:
    """The record with these fields too. One that it has already keeps its value."""
    record = as_fields(record, text_key)
    if not isinstance(record, Mapping):
        return record
    taken = set(map(fold, record))
    return {**record, **{key: value for key, value in partitions.items() if fold(key) not in taken}}


def _spelled(path: str) -> dict[str, str]:
    if "=" not in path:
        return {}
    folders = (urlsplit(path).path if storage.is_http(path) else path).split("/")[:-1]
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): unquote(value) for key, sign, value in pairs if key and sign}


def _is_integer(value: str) -> bool:
    return bool(_INTEGER.fullmatch(value)) and -(2**31) <= int(value) < 2**31
