import os

import pytest

import wdsbuild
from tests.servers import free_port, http_server
from wdsbuild import storage
from wdsbuild.errors import redact
from wdsbuild.storage import base, buckets

DATA = bytes(range(256)) * 1000


@pytest.mark.parametrize("size", [10, buckets.LEAST_PART_BYTES * 2 + 5])
def test_a_failed_write_publishes_nothing(tmp_path, bucket, size):
    import s3fs

    for folder in (str(tmp_path), bucket):
        with pytest.raises(ZeroDivisionError), storage.create(f"{folder}/file") as sink:
            sink.write(bytes(size))
            raise ZeroDivisionError
        assert storage.children(folder) == []
        data = os.urandom(size)
        storage.write(f"{folder}/file", data)
        assert b"".join(storage.stream(f"{folder}/file")) == data
    assert not s3fs.S3FileSystem().list_multipart_uploads(bucket.removeprefix("s3://"))


def test_a_bucket_that_is_missing_or_forbidden(bucket, monkeypatch):
    import s3fs

    with pytest.raises(wdsbuild.Error, match="not found"):
        storage.write("s3://no-such-bucket/file", b"x")
    with http_server(".") as server:
        server.statuses["/locked/file"] = 403
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        s3fs.S3FileSystem.clear_instance_cache()
        with pytest.raises(wdsbuild.Error, match="s3://locked/file: access denied"):
            storage.read("s3://locked/file")


def test_s3_reads_outlast_cut_replies_and_503s(tmp_path, bucket, monkeypatch):
    import s3fs

    (tmp_path / "flaky").mkdir()
    (tmp_path / "flaky/file").write_bytes(DATA)
    with http_server(tmp_path, faulty=True) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        s3fs.S3FileSystem.clear_instance_cache()
        assert storage.read("s3://flaky/file", 1000, 200_000) == DATA[1000:200_000]
        assert len(server.requests) >= 3


def test_http_goes_on_from_where_it_stopped(tmp_path):
    (tmp_path / "file").write_bytes(DATA)
    with http_server(tmp_path, faulty=True) as server:
        assert list(storage.stream(f"{server.url}/file")) == list(storage.stream(str(tmp_path / "file")))
        assert (len(server.requests), server.bytes_sent) == (3, len(DATA))


def test_http_refuses_a_file_that_changes_between_retries(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(DATA)
    monkeypatch.setattr(base.Backoff, "wait", lambda *_: (tmp_path / "file").write_bytes(DATA * 2))
    with http_server(tmp_path, faulty=True) as server, pytest.raises(wdsbuild.Error, match="changed"):
        storage.read(f"{server.url}/file")


def test_http_gives_up_in_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "RETRY_SECONDS", (0, 0))
    with pytest.raises(wdsbuild.Error, match=r"/file: the connection failed.*3 times"):
        storage.read(f"http://127.0.0.1:{free_port()}/file?token=secret")
    with http_server(tmp_path) as server, pytest.raises(wdsbuild.Error, match=r"429.*3 times"):
        server.statuses["/file"] = 429
        storage.read(f"{server.url}/file")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://key:se@cret@bucket/a", "s3://bucket/a"),
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
        ("https://h/a.jsonl?sig=a.b,c:d, line 3: bad", "https://h/a.jsonl, line 3: bad"),
        ("Cannot read HTTPS://u:p@h/a?x=1.", "Cannot read HTTPS://h/a."),
        ("hf://datasets/a/b@main/c?.jsonl", "hf://datasets/a/b@main/c?.jsonl"),
        ("http://h:80/a@b", "http://h:80/a@b"),
    ],
)
def test_redaction(text, expected):
    assert redact(text) == expected
