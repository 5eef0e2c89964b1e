"""A mock of the Hugging Face hub on the loopback interface: file downloads, tree listings and pull requests."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.hub.replicas import CONVERSION_DIRECTORY, REPLICAS

_ROUTE = re.compile(r"/(?:api/models/)?([^/]+/[^/]+)/(resolve|tree|discussions)/?([^/]*)/?(.*)")


def _compute_id(content):
    return hashlib.sha1(content).hexdigest()


def read_files(directory):
    paths = (path for path in sorted(directory.rglob("*")) if path.is_file())
    files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
    return {name: content for name, content in files.items() if not name.startswith(".")}


@dataclass
class Repository:
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)
    references: dict[str, str] = field(default_factory=dict)
    pull_request_authors: list[str] = field(default_factory=list)

    def get_files(self, revision="main"):
        return self.commits.get(self.references.get(revision, revision))

    def add_commit(self, files, reference="main"):
        commit = self.references[reference] = _compute_id(repr((len(self.commits), files)).encode())
        self.commits[commit] = files
        return commit

    def add_pull_request(self, new_files, author="SFconvertbot"):
        self.pull_request_authors.append(author)
        self.add_commit(self.get_files() | new_files, f"refs/pr/{len(self.pull_request_authors)}")


class MockHub(ThreadingHTTPServer):
    """Serves each of `REPLICAS`, which is built in `replicas_directory` on first use."""

    def __init__(self, replicas_directory):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replicas_directory = replicas_directory
        self.repositories = {}
        self.requested_files = []
        self.get_failure = lambda path: None
        """Returns the status and error code with which to reject a request, or None to serve it."""

    def get_replica(self, name):
        if not (directory := self.replicas_directory / name).exists():
            directory.mkdir(parents=True)
            REPLICAS[name](directory)
        return directory

    def get_repository(self, name):
        if name not in self.repositories and name in REPLICAS:
            directory, repository = self.get_replica(name), Repository()
            repository.add_commit(read_files(directory))
            if conversion := read_files(directory / CONVERSION_DIRECTORY):
                repository.add_pull_request(conversion)
            self.repositories[name] = repository
        return self.repositories.get(name)


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self._build_response(urlsplit(self.path).path)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def _build_response(self, path):
        if failure := self.server.get_failure(path):
            return failure[0], {"X-Error-Code": failure[1]}, b""
        name, route, revision, file_name = map(unquote, _ROUTE.fullmatch(path).groups())
        if not (repository := self.server.get_repository(name)):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if route == "discussions":
            common = {"title": "Adding `safetensors` variant of this model", "status": "open", "isPullRequest": True}
            common |= {"createdAt": "2024-01-01T00:00:00.000Z", "repo": {"name": name, "type": "model"}}
            authors = enumerate(repository.pull_request_authors, 1)
            discussions = [common | {"num": number, "author": {"name": author}} for number, author in authors]
            return 200, {}, json.dumps({"count": len(discussions), "start": 0, "discussions": discussions}).encode()
        if (files := repository.get_files(revision)) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if route == "tree":
            tree = [
                {"type": "file", "path": key, "size": len(content), "oid": _compute_id(content)}
                for key, content in files.items()
            ]
            return 200, {}, json.dumps(tree).encode()
        headers = {"X-Repo-Commit": repository.references.get(revision, revision)}
        if file_name not in files:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        self.server.requested_files.append(file_name)
        return 200, headers | {"ETag": f'"{_compute_id(files[file_name])}"'}, files[file_name]
