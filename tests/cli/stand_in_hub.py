"""A stand-in for the Hugging Face hub, on loopback, with its large files on a second port."""

import hashlib
import json
import os
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import quote, unquote

from loopback import http_server

REPOSITORY = "acme/loom"


def etag(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Hub:
    def __init__(self):
        self.commits, self.refs = {}, {}
        self.requests = []  # (server, method, path, headers)
        self.token = None  # if set, the repository is gated
        self.faults = []  # one for each coming download of a large file
        self.etag = etag
        self.is_down = False
        self.address = self.storage = None

    def push(self, files, branch="main"):
        commit = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[commit], self.refs[branch] = dict(files), commit
        return commit

    def downloads(self):
        """The names of the files asked for, each time."""
        paths = [path for _, method, path, _ in self.requests if method == "GET"]
        return sorted(path.rsplit("/", 1)[1] for path in paths if "/resolve/" in path)

    def listings(self):
        return [path for _, _, path, _ in self.requests if path.startswith("/api/")]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, code, headers=(), body=b"", length=None):
        self.send_response(code)
        for name, value in dict(headers).items():
            self.send_header(name, str(value))
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def refuse(self, code, error):
        self.answer(code, {"X-Error-Code": error}, b"refused")

    def serve_storage(self, hub, commit, name):
        data = hub.commits[commit][name]
        fault = hub.faults.pop(0) if hub.faults else None
        if isinstance(fault, int):
            return self.answer(fault)
        if fault == "corrupt":
            data = data[:-1] + bytes([data[-1] ^ 1])
        asked = None if fault == "no ranges" else self.headers["Range"]
        rest = data[int(asked[6:-1]) if asked else 0 :]
        headers = {"Content-Range": f"bytes {len(data) - len(rest)}-{len(data) - 1}/{len(data)}"}
        sent = rest[:1000] if fault == "cut" else rest
        return self.answer(206 if asked else 200, headers if asked else {}, sent, len(rest))

    def serve_file(self, hub, commit, name):
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.refuse(403 if self.headers["Authorization"] else 401, "GatedRepo")
        data = hub.commits[commit].get(name)
        if data is None:
            return self.refuse(404, "EntryNotFound")
        tag = f'"{hub.etag(name, data)}"'
        if not name.endswith(".safetensors"):
            return self.answer(200, {"ETag": tag, "X-Repo-Commit": commit}, data)
        headers = {"X-Linked-Etag": tag, "X-Linked-Size": len(data), "X-Repo-Commit": commit}
        headers["Location"] = f"{hub.storage}/{commit}/{quote(name)}"
        return self.answer(302, headers, b"moved")

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.server.role, self.command, self.path, self.headers))
        parts = [unquote(part) for part in self.path.split("/")[1:]]
        if hub.is_down:
            return self.answer(503)
        if self.server.role == "storage":
            return self.serve_storage(hub, *parts)
        if "/acme/old-name/" in self.path:
            return self.answer(307, {"Location": self.path.replace("acme/old-name", REPOSITORY)})
        is_listing = parts[0] == "api"
        org, name, _, revision, *file = parts[2:] if is_listing else parts
        if f"{org}/{name}" != REPOSITORY:
            return self.refuse(401, "RepoNotFound")
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.refuse(404, "RevisionNotFound")
        if not is_listing:
            return self.serve_file(hub, commit, *file)
        listing = {"sha": commit, "siblings": [{"rfilename": file} for file in hub.commits[commit]]}
        return self.answer(200, body=json.dumps(listing).encode())

    def do_HEAD(self):
        self.do_GET()


def serving(hub, role):
    """Gives the server's address."""
    return http_server(Handler, hub=hub, role=role)


@contextmanager
def in_place_of_the_hub(monkeypatch, files):
    """A hub that holds `files`, and the only one that the programs which the test starts know."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    hub = Hub()
    hub.push(files)
    with serving(hub, "hub") as hub.address, serving(hub, "storage") as hub.storage:
        monkeypatch.setenv("HF_ENDPOINT", hub.address + "/")
        monkeypatch.setenv("HF_HOME", str(Path("home").resolve()))
        yield hub
