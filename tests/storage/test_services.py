"""Servers and buckets as they really behave."""

import gzip
import json
import os
import shutil
import socketserver
import ssl
import subprocess

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import wdsbuild
from tests.corpora import build, run, save, texts
from tests.servers import FolderHandler, FolderServer, free_port, http_server, serving
from wdsbuild import storage
from wdsbuild.errors import StorageError, redact
from wdsbuild.storage import base, buckets


@pytest.fixture
def s3(bucket):
    import s3fs

    return s3fs.S3FileSystem()


@pytest.fixture
def grant(bucket, s3, monkeypatch):
    """Makes wdsbuild an anonymous user of the bucket, who has only the given rights."""
    if not (os.environ.get("MINIO") or shutil.which("minio")):
        pytest.skip("only MinIO enforces policies")
    name = bucket.removeprefix("s3://")

    def apply(*actions):
        statements = [
            {
                "Effect": "Allow",
                "Principal": "*",
                "Action": f"s3:{action}",
                "Resource": f"arn:aws:s3:::{name}" + ("" if action == "ListBucket" else "/*"),
            }
            for action in actions
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        s3.call_s3("put_bucket_policy", Bucket=name, Policy=policy)
        monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})

    return apply


def test_upload_parts_are_equal(bucket, monkeypatch):
    from s3fs import S3FileSystem

    sizes = []
    call_s3 = S3FileSystem.call_s3

    def record(fs, method, **arguments):
        if method == "upload_part":
            sizes.append(len(arguments["Body"]))
        return call_s3(fs, method, **arguments)

    monkeypatch.setattr(S3FileSystem, "call_s3", record)
    portions = [os.urandom(megabytes << 20) for megabytes in (9, 9, 13, 7, 1)]
    with storage.create(f"{bucket}/file") as sink:
        for portion in portions:
            sink.write(portion)
    assert sizes == [buckets.LEAST_PART_BYTES, buckets.LEAST_PART_BYTES, 7 << 20]
    assert storage.read(f"{bucket}/file") == b"".join(portions)


def test_a_refused_delete_is_an_error(bucket, grant):
    storage.write(f"{bucket}/folder/a", b"a")
    grant("GetObject", "PutObject", "ListBucket")
    for url in (f"{bucket}/folder", f"{bucket}/folder/a"):
        with pytest.raises(StorageError, match=r"Cannot remove s3://.*/folder/a.*AccessDenied.*DeleteObject"):
            storage.remove(url)


def test_an_absent_file_in_a_bucket_without_list_rights(tmp_path, bucket, s3, monkeypatch, capsys):
    with http_server(tmp_path) as server:  # MinIO answers 404 here, where Amazon answers 403.
        server.statuses = {"/locked/absent": 403, "/locked": 403}
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        s3.clear_instance_cache()
        assert storage.read_if_there("s3://locked/absent") is None
        assert "absent is taken to be absent" in capsys.readouterr().err
        with pytest.raises(StorageError, match="403"):
            storage.read("s3://locked/absent")


def test_a_forbidden_file_that_is_listed_is_not_absent(bucket, grant):
    storage.write(f"{bucket}/folder/README.md", b"mine")
    grant("ListBucket")
    assert storage.read_if_there(f"{bucket}/folder/README") is None
    assert storage.stat(f"{bucket}/folder").is_folder
    with pytest.raises(StorageError, match="access denied"):
        storage.read_if_there(f"{bucket}/folder/README.md")


def test_bad_credentials_do_not_make_a_file_absent(bucket, grant, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": "testkey", "secret": "mistyped"})
    with pytest.raises(StorageError, match="access denied"):
        storage.read_if_there(f"{bucket}/build.json")


def test_403_for_absent_side_files_over_http(tmp_path, capsys):
    corpus = save(tmp_path / "a.jsonl", texts(50))
    build(corpus, tmp_path / "first", tokenizer="gpt2")
    with http_server(tmp_path) as server:
        server.statuses = {"/first/tokenizer/chat_template.jinja": 403, "/first/run.json": 403}
        with pytest.raises(StorageError, match=r"chat_template\.jinja: the server answered 403"):
            build(corpus, tmp_path / "second", tokenizer=f"{server.url}/first/tokenizer")
        absent = [path for path in server.requests if not (tmp_path / path[1:]).exists()]
        server.statuses |= dict.fromkeys(absent, 403)
        build(corpus, tmp_path / "second", tokenizer=f"{server.url}/first/tokenizer")
        assert "chat_template.jinja is taken to be absent" in capsys.readouterr().err
        assert run("report", f"{server.url}/first", "--out", tmp_path / "report.html").returncode == 0


def test_a_dead_endpoint_is_retried_aloud_and_only_once_over(tmp_path, monkeypatch, capsys):
    import aiobotocore.httpsession
    import s3fs

    attempts = []
    send = aiobotocore.httpsession.AIOHTTPSession.send
    monkeypatch.setattr(aiobotocore.httpsession.AIOHTTPSession, "send", lambda *both: attempts.append(1) or send(*both))
    monkeypatch.setattr(base, "RETRY_SECONDS", (0, 0))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(StorageError, match="3 times in a row"):
        build(save(tmp_path / "a.jsonl", texts(50)), "s3://dead/out")
    s3fs.S3FileSystem.clear_instance_cache()
    assert len(attempts) <= 4
    assert "Retrying for up to 30 s" in capsys.readouterr().err


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between tries, which pass on a clock of their own."""

    class Clock(list):
        sleep = list.append

        def monotonic(self):
            return sum(self)

    clock = Clock()
    monkeypatch.setattr(base, "time", clock)
    return clock


def test_slow_failures_end_at_the_deadline(pauses):
    def time_out():
        pauses.append(20)
        raise base.TransientError("no answer")

    with pytest.raises(StorageError, match="3 times"):
        base.retrying("http://127.0.0.1/slow", time_out)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"resolvers";r=0;t=200'}, 200),
        ({"RateLimit": '"day";r=70;t=9000, "minute";r=0;t=40'}, 40),
        ({"RateLimit": "limit=100, remaining=0, reset=45"}, 45),
        ({"RateLimit-Reset": "50"}, 50),
        ({"Retry-After": "86400"}, 300),
    ],
)
def test_the_wait_that_a_server_asks_for_is_heeded(tmp_path, pauses, capsys, headers, seconds):
    with http_server(tmp_path) as server, pytest.raises(StorageError, match=r"429.*10 times"):
        server.statuses["/a"] = 429
        server.headers = headers
        storage.read(f"{server.url}/a?signature=hunter2")
    assert pauses == [seconds] * 9
    said = capsys.readouterr().err
    assert f"Retrying in {seconds} s" in said and "hunter2" not in said


class TlsServer(FolderServer):
    """Hangs up in the first `drops` handshakes."""

    drops = 0

    def get_request(self):
        connection, address = socketserver.TCPServer.get_request(self)
        if self.drops:
            self.drops -= 1
            with connection:
                connection.recv(1 << 16)
            raise OSError("dropped")
        return self.context.wrap_socket(connection, server_side=True), address


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_dropped_handshake_is_retried_and_a_bad_certificate_is_not(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tmp_path / "a").write_bytes(b"data")
    server = TlsServer(tmp_path, ranges=True, faulty=False)
    server.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.context.load_cert_chain(certificate, key)
    url = server.url.replace("http:", "https:") + "/a"
    with serving(server):
        with pytest.raises(StorageError, match="certificate"):
            storage.read(url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        server.drops = 2
        assert storage.read(url) == b"data"


def compress_in_place(files):
    for file in files:
        file.write_bytes(gzip.compress(file.read_bytes()))


def test_content_encoding_on_side_files_shards_and_inputs(tmp_path, bucket, s3):
    documents = texts(100)
    folder = tmp_path / "site"
    build(iter(documents), folder, url_prefix=bucket)
    save(folder / "a.jsonl", documents)
    save(folder / "a.jsonl.gz", documents)
    compress_in_place(file for file in folder.rglob("*.*") if not file.name.endswith(".tar.gz"))
    for file in folder.rglob("*.*"):
        s3.pipe_file(f"{bucket}/{file.relative_to(folder)}", file.read_bytes(), ContentEncoding="gzip")
    with http_server(folder) as server:
        server.headers["Content-Encoding"] = "gzip"
        for url in (server.url, bucket):
            assert wdsbuild.verify(url)["ok"]
            assert list(wdsbuild.Loader(url))
            assert list(wdsbuild.Reader(f"{url}/a.jsonl")) == list(wdsbuild.Reader(f"{url}/a.jsonl.gz")) == documents


@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_a_shard_that_the_server_compresses_is_refused(tmp_path, compression):
    build(iter(texts(100)), tmp_path / "set", compression=compression)
    compress_in_place((tmp_path / "set").rglob("*.*"))
    with http_server(tmp_path / "set") as server:
        server.headers["Content-Encoding"] = "gzip"
        with pytest.raises(StorageError, match=r"\.tar.*Content-Encoding: gzip"):
            wdsbuild.verify(server.url)
        with pytest.raises(StorageError, match=r"\.tar.*Content-Encoding: gzip"):
            list(wdsbuild.Loader(server.url, shuffle=False))


@pytest.mark.parametrize("lengths", [True, False])
def test_an_input_that_is_compressed_only_in_whole_replies_is_refused(tmp_path, monkeypatch, lengths):
    reply = FolderHandler.reply

    def compress_whole(handler, status, headers=None, body=b"", cut=False):
        if status == 200:
            reply(handler, status, headers | {"Content-Encoding": "gzip"}, gzip.compress(body))
        else:
            reply(handler, status, headers, body)

    monkeypatch.setattr(FolderHandler, "reply", compress_whole)
    save(tmp_path / "a.jsonl", texts(100))
    with http_server(tmp_path) as server, pytest.raises(StorageError, match="Content-Encoding: gzip"):
        server.lengths = lengths
        list(wdsbuild.Reader(f"{server.url}/a.jsonl", on_error="skip"))


class Hosted(MemoryFileSystem):
    """Takes its host from the URL and leaves it out of its paths, as hdfs:// and sftp:// do."""

    protocol = "hosted"
    disks = {}  # noqa: RUF012

    def __init__(self, host="default", **options):
        super().__init__(**options)
        self.store = self.disks.setdefault(host, {})
        self.pseudo_dirs = [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(fsspec.utils.infer_storage_options(path)["path"])

    @staticmethod
    def _get_kwargs_from_urls(path):
        return {"host": fsspec.utils.infer_storage_options(path).get("host", "default")}


def test_the_host_of_a_url_is_kept():
    fsspec.register_implementation("hosted", Hosted, clobber=True)
    for host in ("one", "two"):
        storage.write(f"hosted://me@{host}:22/data/a.txt", host.encode())
    for host in ("one", "two"):
        for path in ("data", "data/a.txt", "data/*.txt"):
            assert list(wdsbuild.Reader(f"hosted://me@{host}:22/{path}")) == [host]


def test_an_azure_container_is_no_credential():
    url = "abfs://box@account.dfs.core.windows.net/a"
    assert redact(f"Cannot read {url}.") == f"Cannot read {url}."
    assert redact("abfss://user:secret@account/a") == "abfss://account/a"
    assert redact("https://token@host/a") == "https://host/a"


def test_a_file_of_too_many_parts_fits_once_its_size_is_expected(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "LEAST_PART_BYTES", 5 << 20)
    for module in ("buckets", "s3"):
        monkeypatch.setattr(f"wdsbuild.storage.{module}.MOST_PARTS", 3)
    data = os.urandom(16 << 20)
    with pytest.raises(StorageError, match=r"more than the 3 parts.*--max-size"):
        storage.write(f"{bucket}/file", data)
    with storage.expecting(len(data)):
        storage.write(f"{bucket}/file", data)
    assert storage.read(f"{bucket}/file") == data


@pytest.mark.parametrize("options", [{"seq_len": 4096, "compression": "none"}, {"format": "megatron"}])
def test_a_build_sizes_the_parts_of_its_shards(bucket, tmp_path, monkeypatch, options):
    monkeypatch.setattr(buckets, "LEAST_PART_BYTES", 5 << 20)
    monkeypatch.setattr(buckets, "MOST_PARTS", 2)
    monkeypatch.setattr("wdsbuild.storage.s3.MOST_PARTS", 2)
    documents = [f"{number} " * 4000 for number in range(1000, 1300)]
    manifest = build(documents, f"{bucket}/out", shards=1, validation_frac=0, work_dir=tmp_path, **options)
    assert manifest["splits"]["train"]["shards"][0]["bytes"] > 2 * buckets.LEAST_PART_BYTES
