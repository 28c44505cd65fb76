"""hf:// through the real client, against a small hub on 127.0.0.1."""

import hashlib
import json
import os
import re
from http.server import BaseHTTPRequestHandler

import pytest

from tests.hub import as_the_hub
from wdsbuild import storage
from wdsbuild.errors import StorageError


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
    with as_the_hub(Handler, monkeypatch) as server:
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
