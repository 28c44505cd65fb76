"""Files on the Hugging Face hub: hf://datasets/OWNER/NAME[@REVISION]/PATH."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fsspec import AbstractFileSystem
from huggingface_hub import HfApi

from wdsbuild.errors import StorageError
from wdsbuild.storage.base import Entry, changed
from wdsbuild.storage.buckets import BucketStorage, Upload, call
from wdsbuild.storage.remote import Reply

_commits: dict[tuple[str, str], str] = {}
"""For a repository and a revision, the commit that it was last seen at."""


class HubStorage(BucketStorage):
    def _range(self, url: str, start: int, stop: int) -> bytes:
        # By default, each read would fetch 5 MB more than was asked for.
        data: bytes = self._fs.cat_file(url, start=start, end=stop, cache_type="none")
        return data

    def _get(self, file: Entry, start: int, stop: int) -> Reply:
        """Read from a commit, which cannot change. The hub's client caches listings, so it would not see a push."""
        if file.stamp and not file.url.startswith("hf://buckets/"):
            file = self._at_commit(file)
        return super()._get(file, start, stop)

    def _at_commit(self, file: Entry) -> Entry:
        """The same file in a commit that holds its recorded version."""
        place = self._fs.resolve_path(file.url)
        repository = place.repo_id if place.repo_type == "model" else f"{place.repo_type}s/{place.repo_id}"
        branch = (repository, place.revision)

        def look_up() -> Entry:
            return self._entry(self._fs.info(f"hf://{repository}@{_commits[branch]}/{place.path_in_repo}"))

        if branch in _commits:
            with suppress(FileNotFoundError):
                if (found := look_up()).stamp == file.stamp:
                    return found
        api = HfApi(endpoint=self._fs.endpoint, token=self._fs.token)
        _commits[branch] = str(api.repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision).sha)
        if (found := look_up()).stamp != file.stamp:
            self._fs.invalidate_cache()  # So that the next build in this process records the new version.
            raise changed(file.url)
        return found

    def _start_upload(self, url: str, part_bytes: int) -> Upload:
        return _WholeUpload(self._fs, url)


class _WholeUpload(Upload):
    """The hub takes a file only as a whole, so the upload parts are gathered in a temporary file."""

    def __init__(self, fs: AbstractFileSystem, url: str) -> None:
        self._fs = fs
        self._url = url
        with self._explained():
            self._copy = tempfile.NamedTemporaryFile(prefix="wdsbuild-")  # noqa: SIM115 (closed by commit or discard)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot keep a copy of {self._url}: {error.strerror}. Set TMPDIR.") from None

    def add(self, part: bytes) -> None:
        with self._explained():
            self._copy.write(part)
            self._copy.flush()

    def commit(self) -> None:
        call(self._url, self._send)
        self._copy.close()

    def _send(self) -> None:
        self._fs.put_file(self._copy.name, self._url)
        self._fs.invalidate_cache(self._url)

    def discard(self) -> None:
        self._copy.close()
