"""--tag classifier=MODEL:LABEL: a fastText model's probability for one label."""

import fcntl
import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xxhash

from wdsbuild import storage
from wdsbuild.curate.clean.base import Cleaner, Findings, Pages
from wdsbuild.curate.clean.fasttext_file import labels_of
from wdsbuild.errors import SURROGATE, BadData, Error, InputError, StorageError, UsageError, first_line, listing, redact
from wdsbuild.fingerprints import digest
from wdsbuild.storage.base import Entry

_LABEL_PREFIX = "__label__"
_MODEL_SUFFIXES = (".bin", ".ftz")
_HUB_NAME = re.compile(r"(?:hf://)?(\w[\w.-]*/\w[\w.-]*(?:@[^/\s]+)?)")
_CHOICES = "MODEL is a path, a URL, hf://OWNER/REPO/FILE or OWNER/REPO."
_LIBRARY = "fasttext-community"


@dataclass(frozen=True)
class Classifier(Cleaner):
    """It travels without its model, which may have gigabytes. Each worker loads that when it is first needed."""

    file: Entry
    content_hash: str
    label: str
    """As the model spells it."""
    library_version: str

    @classmethod
    def load(cls, given: str) -> "Classifier":
        """`given` is MODEL:LABEL."""
        model, label = _split(given)
        version = _library_version()
        file = _find(model)
        path = _local_copy(file, again=not file.stamp)
        content_hash = _hash_of(path)
        try:
            labels = labels_of(path)
        except BadData as fault:
            _forget_copy(file, path)
            raise InputError(f"The classifier {model} cannot be used: {fault}.") from None
        spelled = next((one for one in (label, _LABEL_PREFIX + label) if one in labels), None)
        if spelled is None:
            names = listing(sorted(one.removeprefix(_LABEL_PREFIX) for one in labels), 30)
            raise UsageError(f"The classifier {model} has no label {label!r}. Its labels are: {names}.")
        return cls(file, content_hash, spelled, version)

    @property
    def attributes(self) -> dict[str, str]:
        return {"score": "number"}

    @property
    def fingerprint(self) -> str:
        return digest("classifier", self.content_hash, self.label, self.library_version)

    def __call__(self, pages: Pages, /) -> Findings:
        return Findings({"score": list(map(self._score, pages.texts))})

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    def _score(self, text: str) -> float:
        line = SURROGATE.sub("\ufffd", text).replace("\n", " ")
        try:
            labels, probabilities = self._model.predict(line, k=-1, on_unicode_error="replace")
        except RuntimeError as error:
            raise Error(f"The classifier {self.file.url} is damaged ({first_line(error)}). Get it again.") from None
        # fastText adds 0.00001 to each probability. Under a hierarchical softmax, it leaves out those below that.
        return min(float(probabilities[labels.index(self.label)]), 1.0) if self.label in labels else 0.0

    @cached_property
    def _model(self) -> Any:
        if _library_version() != self.library_version:
            raise Error(f"A worker lacks {_LIBRARY} {self.library_version}. Install the same version everywhere.")
        import fasttext

        path = _local_copy(self.file)
        if not os.path.isfile(path):
            raise StorageError(
                f"A worker does not see the classifier {path}. Use a URL, or a folder that every node mounts there."
            )
        if _hash_of(path) != self.content_hash:
            _forget_copy(self.file, path)
            raise StorageError(f"The classifier {self.file.url} is not what the build began with. Run it again.")
        return fasttext.load_model(path)


def _split(given: str) -> tuple[str, str]:
    """The model and the label.

    >>> _split("s3://bucket/model.bin:hq")
    ('s3://bucket/model.bin', 'hq')
    """
    model, _, label = given.rpartition(":")
    is_within_url = "/" in label and not label.startswith(_LABEL_PREFIX)
    if not model or not label or is_within_url:
        raise UsageError(f"classifier= takes MODEL:LABEL, such as quality.bin:hq, not {given!r}. {_CHOICES}")
    return model, label


def _library_version() -> str:
    """Several distributions are imported as `fasttext`. The original has no wheels, and fails with NumPy 2."""
    from importlib import metadata  # Only here, since importing it takes time.

    try:
        return metadata.version(_LIBRARY)
    except metadata.PackageNotFoundError:
        raise Error(f"classifier= needs {_LIBRARY}. Run: pip install {_LIBRARY} (wdsbuild's `web` extra)") from None


def _find(model: str) -> Entry:
    url = storage.absolute(model)
    repository = _HUB_NAME.fullmatch(model)
    is_path = storage.is_local(url) and (os.path.exists(url) or model.endswith(_MODEL_SUFFIXES))
    if repository and not is_path:
        url = f"hf://{repository[1]}"
    entry = storage.stat(url)
    if entry is None:
        login = " If it is private or gated, run `hf auth login`." if storage.is_hub(url) else ""
        raise UsageError(f"There is no classifier at {model}.{login} {_CHOICES}")
    if not entry.is_folder:
        return entry
    names = sorted(name for name in storage.children(url) if name.endswith(_MODEL_SUFFIXES))
    if len(names) != 1:
        raise UsageError(
            f"{model} has {listing(names) or 'no .bin or .ftz file'}. Name one model, as classifier={url}/FILE:LABEL."
        )
    return _find(storage.join(url, names[0]))


def _local_copy(file: Entry, again: bool = False) -> str:
    """The library reads only local files. A remote one is fetched once for each machine, unless `again`."""
    if storage.is_local(file.url):
        return file.url
    folder = os.path.join(storage.absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "wdsbuild", "models")
    path = os.path.join(folder, digest(redact(file.url), file.size, file.stamp))
    try:
        os.makedirs(folder, exist_ok=True)
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if again or not os.path.exists(path):
                with storage.create(path) as sink:
                    for portion in storage.stream(file):
                        sink.write(portion)
    except OSError as error:
        raise StorageError(
            f"Cannot keep the classifier in {folder} ({first_line(error)}). Set XDG_CACHE_HOME to another folder."
        ) from None
    return path


def _forget_copy(file: Entry, path: str) -> None:
    if not storage.is_local(file.url):
        storage.remove(path)


def _hash_of(path: str) -> str:
    hasher = xxhash.xxh3_128()
    for portion in storage.stream(path):
        hasher.update(portion)
    return hasher.hexdigest()
