"""A stand-in for the Hugging Face hub on 127.0.0.1, which the real client talks to."""

import base64
import hashlib
import json
import re
import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fsspec
import huggingface_hub.constants
import pytest

from tests.servers import serving


@contextmanager
def as_the_hub(handler, monkeypatch):
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"The hub's client tried to reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        # The client builds the URLs of files from this, which took in the real endpoint when it was imported.
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": endpoint, "token": False})
        yield server


class Repository(BaseHTTPRequestHandler):
    """The dataset owner/name.

    `server.commits` has its files at each commit. `server.ignored` are the paths that its .gitignore matches, and
    `server.commit_status` is the answer to a commit.
    """

    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, error=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Content-Type", "application/json")
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        url = urlsplit(self.path)
        match = re.search(r"/owner/name(?:/(\w+)/([^/]+)/?(.*))?$", unquote(url.path))
        if not match:
            return self.reply({}, 404, "RepoNotFound")
        action, revision, path = match.groups()
        number = int(revision) if revision and revision.isdecimal() else len(self.server.commits) - 1
        files = self.server.commits[number]
        if action == "tree":
            entries = _tree(files, path, recursive="recursive=true" in url.query.lower())
            return self.reply(entries) if entries or not path else self.reply({}, 404, "EntryNotFound")
        if action == "resolve":
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            return self.reply(files[path][first : last + 1], 206)
        return self.reply({"id": "owner/name", "sha": f"{number:040}"})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/preupload/" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            modes = [{"path": p, "uploadMode": "regular", "shouldIgnore": p in self.server.ignored} for p in paths]
            return self.reply({"files": modes})
        if "/commit/" not in self.path:
            return self.reply([] if "/paths-info/" in self.path else {})
        if self.server.commit_status != 200:
            return self.reply({"error": "Too many files"}, self.server.commit_status)
        files = dict(self.server.commits[-1])
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        self.server.commits.append(files)
        sha = f"{len(self.server.commits) - 1:040}"
        address = f"http://127.0.0.1:{self.server.server_port}/datasets/owner/name/commit/{sha}"
        return self.reply({"commitUrl": address, "commitOid": sha})


def _tree(files, folder, recursive):
    entries = {}
    for path, data in files.items():
        entries[path] = {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        while path := path.rpartition("/")[0]:
            entries[path] = {"type": "directory", "path": path, "oid": "0"}
    if recursive:
        return [entry for path, entry in entries.items() if not folder or path.startswith(f"{folder}/")]
    return [entry for path, entry in entries.items() if path.rpartition("/")[0] == folder]
