"""Which of one input's files the tool that wrote them would not read."""

import posixpath

from wdsbuild.inputs import kinds
from wdsbuild.inputs.find.layouts import caches, delta, sides, spark, tables
from wdsbuild.inputs.find.layouts.tree import LeftOut, Tree


def left_out(urls: list[str], tree: Tree, named_alone: bool) -> dict[str, str]:
    """The reason for each file that must not be read. Raises InputError for a layout that cannot be read rightly.

    A file that is `named_alone` is read from any cache or work folder. A table's own record still counts.
    """
    reasons = {} if named_alone else dict(_in_work_folders(urls))
    urls = [url for url in urls if url not in reasons]
    reasons.update(delta.left_out(urls, tree))
    tables.refuse_tables([url for url in urls if url not in reasons], tree)
    reasons.update(spark.left_out(urls, tree))
    if not named_alone:
        reasons.update(caches.left_out(urls, tree))
        reasons.update(sides.left_out(urls))
    return reasons


def _in_work_folders(urls: list[str]) -> LeftOut:
    """A glob or a shell reaches into folders such as _temporary. One that holds all the files was meant."""
    shared = posixpath.commonprefix(urls).rfind("/") + 1
    for url in urls:
        if folder := kinds.work_folder(url[shared:]):
            yield url, f"in {folder}"
