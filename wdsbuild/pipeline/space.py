"""How much disk space a build needs, and the early warning if there is too little."""

import os
import shutil
from collections import Counter
from dataclasses import dataclass

from wdsbuild import storage
from wdsbuild.errors import human_bytes, warn
from wdsbuild.execution.exchange import fan_in
from wdsbuild.execution.progress import Progress
from wdsbuild.store.section import Summary


@dataclass(frozen=True)
class Space:
    """The options that decide how much space a build takes."""

    shuffled_token_bytes: int
    """The room of a train token in the shuffle's work files; 0 without a shuffle."""
    task_bytes: int
    max_tokens: int | None
    is_compressed: bool

    def work_bytes(self, store_bytes: float, train_tokens: float) -> float:
        """The token store, and for a shuffle a copy of the train samples for each pass of the exchange."""
        copy = train_tokens * self.shuffled_token_bytes
        passes = 1
        runs = copy / self.task_bytes
        while runs > fan_in(self.task_bytes):
            passes += 1
            runs /= fan_in(self.task_bytes)
        return store_bytes + passes * copy

    def output_bytes(self, store_bytes: float, tokens: float) -> float:
        """Token ids compress to under a half; uncompressed, a container's headers add up to a quarter."""
        share_used = min(1, (self.max_tokens or tokens) / max(tokens, 1))
        return store_bytes * share_used * (0.5 if self.is_compressed else 1.25)


@dataclass
class DiskWatch:
    """Is shown each section as it is made. From the first, it warns if a local disk looks too small."""

    space: Space
    input_bytes: int | None
    """None if it is not known, or once the watch has looked."""
    work: str
    out: str
    progress: Progress

    def __call__(self, section: Summary) -> None:
        if not (self.input_bytes and section.input_bytes):
            return
        scale = self.input_bytes / section.input_bytes
        self.input_bytes = None
        tokens = scale * section.counts.tokens
        store_bytes = scale * max(column.stop for column in section.columns.values())
        work_bytes = self.space.work_bytes(store_bytes, min(tokens, self.space.max_tokens or tokens))
        needs: Counter[int] = Counter()
        for url, size in ((self.work, work_bytes), (self.out, self.space.output_bytes(store_bytes, tokens))):
            if storage.is_local(url) and os.path.isdir(url):
                device = os.stat(url).st_dev
                needs[device] += int(size)
                free = shutil.disk_usage(url).free
                if needs[device] > free:
                    warn(
                        f"The build may need {human_bytes(needs[device])} on the disk of {url}, which has "
                        f"{human_bytes(free)} free. Make room, or move --work-dir. A stopped build can resume."
                    )
                    return
