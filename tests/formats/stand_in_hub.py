"""A server on the loopback address that answers as the Hugging Face Hub would for `group/tiny`."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

_DATE = "2025-01-01T00:00:00.000Z"


class StandInHub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # The folder of each commit.
        self.revisions = {}  # The commit that each branch, tag or pull request stands for.
        self.pull_requests = []  # The author, title and parent commit of each.
        self.gated = False
        self.downloaded = []  # File names.
        self.requests = 0

    def publish(self, folder, revision="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.revisions[revision] = folder, commit
        return commit

    def propose(self, folder, author, title, parent):
        self.pull_requests.append((author, title, parent))
        self.publish(folder, f"refs/pr/{len(self.pull_requests)}")

    @contextlib.contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield self
        finally:
            self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        status, headers, body = self._answer(self.server, self.path.partition("?")[0])
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass

    def _answer(self, hub, path):
        if path.startswith("/api/models/group/tiny/"):
            return 200, {}, json.dumps(self._api(hub, urllib.parse.unquote(path))).encode()
        if not (asked := re.fullmatch("/group/tiny/resolve/([^/]+)/(.+)", path)):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if hub.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        revision, name = map(urllib.parse.unquote, asked.groups())
        if (commit := hub.revisions.get(revision, revision)) not in hub.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if not (file := hub.commits[commit] / name).is_file():
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        hub.downloaded += [name] if self.command == "GET" else []
        body = file.read_bytes()
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}, body

    def _api(self, hub, path):
        if path.endswith("/discussions"):
            common = {"status": "open", "isPullRequest": True, "createdAt": _DATE}
            common |= {"repo": {"name": "group/tiny", "type": "model"}}
            found = [
                common | {"num": number, "title": title, "author": {"name": author}}
                for number, (author, title, _) in enumerate(hub.pull_requests, 1)
            ]
            return {"discussions": found, "count": len(found), "start": 0}
        revision = path.partition("/commits/")[2]
        parent = hub.pull_requests[int(revision.removeprefix("refs/pr/")) - 1][2]
        common = {"authors": [], "date": _DATE, "title": "", "message": ""}
        return [common | {"id": commit} for commit in (hub.revisions[revision], parent)]
