"""S3, and the services that speak its protocol.

s3fs signs and lists. Reads, large writes and deletes are S3's own calls, because s3fs does not tell which version a
range came from, sends upload parts of unequal sizes, and drops the errors of single keys.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

import fsspec
from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from wdsbuild.errors import ForbiddenOrAbsentError, NotFoundError, StorageError, require
from wdsbuild.storage.base import Entry, TransientError
from wdsbuild.storage.buckets import MOST_PARTS, AccessDenied, BucketStorage, Upload, call, explained, window_stop
from wdsbuild.storage.remote import Reply, parse_content_range

_KEYS_IN_A_DELETE = 1000
_TEMPORARY_CODES = ("InternalError", "ServiceUnavailable", "SlowDown")


class S3Storage(BucketStorage):
    def __init__(self, url: str) -> None:
        require("s3fs", "s3://", "s3")
        super().__init__(url)
        self._fs.retries = 1  # See `_options`. fsspec caches instances by their options, so no other is affected.

    def _options(self) -> dict[str, object]:
        """botocore and s3fs each retry in silence, which would multiply our own retries. So each tries once."""
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        return super()._options() | {"config_kwargs": configured | {"retries": {"total_max_attempts": 1}}}

    def _lister(self) -> AbstractFileSystem:
        """A file system whose client retries. It can repeat one page, where we would start a long listing again."""
        return fsspec.filesystem(self._scheme, use_listings_cache=False)

    def stat(self, url: str) -> Entry:
        try:
            return super().stat(url)
        except AccessDenied as denial:
            if self._first_key(f"{url.rstrip('/')}/", denial) is not None:
                return Entry(url, 0, "", is_folder=True)
            raise self._why_denied(url, denial) from None

    @contextmanager
    def request(self, file: Entry, start: int, stop: int | None) -> Iterator[Reply]:
        try:
            with explained(file.url):
                reply = self._get(file, start, window_stop(start, stop))
        except AccessDenied as denial:
            raise self._why_denied(file.url, denial) from None
        yield reply

    def _get(self, file: Entry, start: int, stop: int) -> Reply:
        bucket, key, _ = self._fs.split_path(file.url)
        byte_range = f"bytes={start}-{stop - 1}"
        try:
            answer = self._fs.call_s3("get_object", Bucket=bucket, Key=key, Range=byte_range, **self._fs.req_kw)
        except OSError as error:
            if _error_code(error) in ("InvalidRange", "416"):
                return Reply([], None, None, past_end=True)
            raise
        data = sync(self._fs.loop, _read_body, answer["Body"])
        first: int | None = None
        size = answer.get("ContentLength")
        if "ContentRange" in answer:
            first, size = parse_content_range(file.url, answer["ContentRange"])
        return Reply([data], first, size, answer.get("ETag", ""), answer.get("ContentEncoding", ""))

    def _why_denied(self, url: str, denial: AccessDenied) -> StorageError:
        """The error for a 403: `denial` if the key exists, and NotFoundError if a listing of that key is empty.

        S3 answers 403 for an absent key too, unless the user may list the whole bucket.
        """
        _, key, _ = self._fs.split_path(url)
        if self._first_key(url, denial) == key:
            return denial
        return NotFoundError(f"{url}: not found. Check the bucket and the path.")

    def _first_key(self, url: str, denial: AccessDenied) -> str | None:
        """The first key that starts like `url`'s. If that cannot be learned, the denial is raised."""
        bucket, prefix, _ = self._fs.split_path(url)

        def attempt() -> list[dict[str, object]]:
            try:
                answer = self._fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
            except PermissionError as error:
                # Other codes, such as InvalidAccessKeyId and ExpiredToken, mean that the credentials are bad.
                if _error_code(error) in ("AccessDenied", "403"):
                    raise ForbiddenOrAbsentError(f"{denial} Check too that it exists.") from None
                raise
            return list(answer.get("Contents", []))

        try:
            objects = call(url, attempt)
        except (AccessDenied, NotFoundError):
            raise denial from None
        return str(objects[0]["Key"]) if objects else None

    def _start_upload(self, url: str, part_bytes: int) -> Upload:
        return _MultipartUpload(self._fs, url)

    def _remove_files(self, url: str, paths: list[str]) -> None:
        for start in range(0, len(paths), _KEYS_IN_A_DELETE):
            call(url, partial(self._delete, paths[start : start + _KEYS_IN_A_DELETE]))

    def _delete(self, paths: list[str]) -> None:
        """One bulk delete. It answers 200 even if no key was removed, and lists those that were not."""
        bucket = self._fs.split_path(paths[0])[0]
        objects = [{"Key": self._fs.split_path(path)[1]} for path in paths]
        answer = self._fs.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": objects, "Quiet": True})
        failures = [failure for failure in answer.get("Errors", []) if failure.get("Code") != "NoSuchKey"]
        for failure in failures:
            if failure.get("Code") not in _TEMPORARY_CODES:
                raise StorageError(
                    f"Cannot remove {self._scheme}://{bucket}/{failure.get('Key')}: the store answered "
                    f"{failure.get('Code')}. Check that you may delete there (s3:DeleteObject), or use another folder."
                )
        if failures:
            raise TransientError(f"the store answered {failures[0]['Code']} to a delete")


def _error_code(error: OSError) -> str | None:
    """S3's name for a failure. s3fs raises an OSError whose cause is botocore's error."""
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


class _Body(Protocol):
    """The body of an answer to get_object."""

    async def read(self) -> bytes: ...

    def close(self) -> None: ...


async def _read_body(body: _Body) -> bytes:
    try:
        return await body.read()
    finally:
        body.close()


class _MultipartUpload(Upload):
    def __init__(self, fs: AbstractFileSystem, url: str) -> None:
        self._fs = fs
        self._url = url
        self._upload_parts: list[dict[str, object]] = []
        bucket, key, _ = fs.split_path(url)
        self._target = {"Bucket": bucket, "Key": key}
        self._target["UploadId"] = self._send("create_multipart_upload")["UploadId"]

    def _send(self, method: str, **arguments: object) -> dict[str, object]:
        answer: dict[str, object] = call(self._url, lambda: self._fs.call_s3(method, **self._target, **arguments))
        return answer

    def add(self, part: bytes) -> None:
        number = len(self._upload_parts) + 1
        if number > MOST_PARTS:
            raise StorageError(
                f"{self._url} needs more than the {MOST_PARTS:,} parts that S3 takes. "
                "Make the shards smaller, with --max-size."
            )
        answer = self._send("upload_part", PartNumber=number, Body=part)
        receipt: dict[str, object] = {name: answer[name] for name in ("ETag", "ChecksumSHA256") if name in answer}
        self._upload_parts.append({"PartNumber": number, **receipt})

    def commit(self) -> None:
        self._send("complete_multipart_upload", MultipartUpload={"Parts": self._upload_parts})

    def discard(self) -> None:
        self._fs.call_s3("abort_multipart_upload", **self._target)  # One try: the endpoint may be what failed.
