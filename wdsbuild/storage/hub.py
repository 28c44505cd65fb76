"""Files on the Hugging Face hub: hf://datasets/OWNER/NAME[@REVISION]/PATH.

Each change of a repository is a commit, and the hub allows few. So files are written many at a time, by `upload`.
"""

import posixpath
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NoReturn

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import BadRequestError

from wdsbuild.errors import NotFoundError, StorageError, UsageError, first_line
from wdsbuild.storage.base import Entry, TransientError, changed
from wdsbuild.storage.buckets import BucketStorage, call, explained
from wdsbuild.storage.remote import Reply

_commits: dict[tuple[str, str], str] = {}
"""For a repository and a revision, the commit that it was last seen at."""


class HubStorage(BucketStorage):
    @property
    def _api(self) -> HfApi:
        return HfApi(endpoint=self._fs.endpoint, token=self._fs.token)

    def _range(self, url: str, start: int, stop: int) -> bytes:
        # By default, each read would fetch 5 MB more than was asked for.
        data: bytes = self._fs.cat_file(url, start=start, end=stop, cache_type="none")
        return data

    def _get(self, file: Entry, start: int, stop: int) -> Reply:
        """Read from a commit, which cannot change. The hub's client caches listings, so it would not see a push."""
        if file.stamp and not _is_bucket(file.url):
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
        info = self._api.repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision)
        _commits[branch] = str(info.sha)
        if (found := look_up()).stamp != file.stamp:
            self._fs.invalidate_cache()  # So that the next build in this process records the new version.
            raise changed(file.url)
        return found

    def forget_listings(self) -> None:
        """The hub's client caches them whatever it is told, in an instance for each thread."""
        self._fs.invalidate_cache()
        self._fs.clear_instance_cache()

    def require_repository(self, url: str) -> None:
        try:
            call(url, lambda: self._fs.resolve_path(url))
        except NotFoundError:
            raise UsageError(
                f"{url}: the hub shows no such repository or branch. Create it there, as public or private, "
                "and set HF_TOKEN to a token that may write to it."
            ) from None

    def upload(self, folder: str, files: Mapping[str, str | bytes], removed: Collection[str] = ()) -> None:
        """Change a folder in one commit. `files` has a local path or the content, by name."""
        try:
            with explained(folder):
                (self._change_bucket if _is_bucket(folder) else self._commit)(folder, files, removed)
        except TransientError as failure:  # Not tried again: a commit whose reply was lost may have been made.
            raise StorageError(f"Cannot upload to {folder}: {failure}. Run the same command again.") from None
        finally:
            self.forget_listings()

    def _commit(self, folder: str, files: Mapping[str, str | bytes], removed: Collection[str]) -> None:
        place = self._fs.resolve_path(folder)
        deletions = [CommitOperationDelete(posixpath.join(place.path_in_repo, name)) for name in removed]
        additions = [CommitOperationAdd(posixpath.join(place.path_in_repo, name), files[name]) for name in files]
        try:
            self._api.create_commit(
                place.repo_id,
                [*deletions, *additions],
                commit_message="Upload with wdsbuild",
                repo_type=place.repo_type,
                revision=place.revision,
            )
        except BadRequestError as error:
            reason = error.server_message or first_line(error)
            raise StorageError(f"The hub refused the upload to {folder}: {reason.rstrip('.')}.") from None

    def _change_bucket(self, folder: str, files: Mapping[str, str | bytes], removed: Collection[str]) -> None:
        """A bucket has no commits. The last of `files` comes once all else is done, as a manifest must."""
        place = self._fs.resolve_path(folder)
        *others, last = [(files[name], posixpath.join(place.path, name)) for name in files]
        old = [posixpath.join(place.path, name) for name in removed]
        self._api.batch_bucket_files(place.bucket_id, delete=[last[1], *old])
        self._api.batch_bucket_files(place.bucket_id, add=[*others])
        self._api.batch_bucket_files(place.bucket_id, add=[last])

    def write_all(self, folder: str, files: Mapping[str, bytes]) -> None:
        if files:
            self.upload(folder, files)

    def create(self, url: str, durable: bool) -> NoReturn:
        raise _one_at_a_time(url)

    def remove(self, url: str) -> None:
        raise _one_at_a_time(url)

    def move(self, url: str, target: str) -> None:
        raise _one_at_a_time(url)


def _is_bucket(url: str) -> bool:
    return url.startswith("hf://buckets/")


def _one_at_a_time(url: str) -> UsageError:
    return UsageError(
        f"Cannot change {url}: only `build`, `tokenize` and `index` write to the hub. "
        "Write to a local path, and upload that with `hf upload`."
    )
