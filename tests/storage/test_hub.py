"""hf:// through the real client, against a small hub on 127.0.0.1."""

import hashlib
import json
import os
import re
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import huggingface_hub.constants
import pytest

from tests.servers import serving
from wdsbuild import storage
from wdsbuild.errors import StorageError
from wdsbuild.storage import buckets


class Handler(BaseHTTPRequestHandler):
    """Serves one file, a.bin. `server.commits` holds its content at each commit."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        commits = self.server.commits
        pinned = re.search(r"/(\d{40})", self.path)
        number = int(pinned[1]) if pinned else len(commits) - 1
        data = commits[number]
        if "/resolve/" in self.path:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            body = data[first : last + 1]
            self.server.bytes_sent += len(body)
        elif "/tree/" in self.path:
            file = {"type": "file", "path": "a.bin", "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            body = json.dumps([file]).encode()
        else:
            body = json.dumps({"id": "owner/name", "sha": f"{number:040}"}).encode()
        self.send_response(206 if "/resolve/" in self.path else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(monkeypatch):
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"The hub's client tried to reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        # The client builds the URLs of files from this, which took in the real endpoint when it was imported.
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": endpoint, "token": False})
        server.commits = [os.urandom(6 << 20)]
        server.bytes_sent = 0
        server.file = f"hf://datasets/owner/name{server.server_port}/a.bin"
        yield server


def test_a_read_fetches_no_more_than_was_asked_for(hub):
    assert storage.read(hub.file, 100, 60_100) == hub.commits[0][100:60_100]
    assert hub.bytes_sent == 60_000


def test_a_push_during_a_read_is_not_spliced_in(hub):
    entry = storage.stat(hub.file)
    assert entry.url == hub.file
    portions = storage.stream(entry)
    first = next(portions)
    hub.commits.append(os.urandom(6 << 20))
    assert first + b"".join(portions) == hub.commits[0]


def test_a_push_before_a_read_is_refused(hub):
    entry = storage.stat(hub.file)
    hub.commits.append(os.urandom(6 << 20))
    with pytest.raises(StorageError, match=r"a\.bin changed"):
        storage.read(entry)
    assert storage.read(storage.stat(hub.file)) == hub.commits[1]


def test_a_large_file_is_written_whole_or_not_at_all(hub, monkeypatch):
    def upload_file(self, path_or_fileobj, **options):
        hub.commits.append(Path(path_or_fileobj).read_bytes())

    monkeypatch.setattr(huggingface_hub.HfApi, "upload_file", upload_file)
    data = os.urandom(buckets.LEAST_PART_BYTES + 5)
    with pytest.raises(ZeroDivisionError), storage.create(hub.file) as sink:
        sink.write(data)
        raise ZeroDivisionError
    storage.write(hub.file, data)
    assert hub.commits[1:] == [data]
