import http.server
import logging
import signal
import threading

import pytest

from tf_transformer import Corpus
from tf_transformer.corpus import download


@pytest.fixture(autouse=True)
def notices(caplog, monkeypatch):
    """Lets `caplog` see notices, also after a command has taken over the package's logger."""
    logger = logging.getLogger("tf_transformer")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(logger, "handlers", [])
    caplog.set_level(logging.INFO, logger.name)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in the working directory, which is the test's own, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def read(write):
    return lambda name, content, **reading: list(Corpus.load(write(name, content), **reading))


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, start))
        fault = server.faults.pop(0) if server.faults else None
        if fault == "silent":
            server.closing.wait()
        elif isinstance(fault, int) or not (server.directory / name).exists():
            self.send_error(fault or 404)
        else:
            start = start if server.resumes else 0
            self._send((server.directory / name).read_bytes(), start, fault)

    def _send(self, content, start, fault):
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : start + 10] if fault else content[start:])
        if fault == "ctrl-c":
            self.server.closing.wait(0.3)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if fault in ("stall", "ctrl-c"):
            self.server.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `directory` at `url` on loopback, and notes `requests` as (name, first byte).

    Each request takes the next of `faults`: an HTTP status, "silent", or ten bytes and then a
    "drop", a "stall" or a stall with "ctrl-c".
    """
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.url, server.directory = f"http://127.0.0.1:{server.server_port}", tmp_path / "served"
    server.requests, server.faults, server.resumes = [], [], True
    server.closing = threading.Event()
    server.directory.mkdir()
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "_PAUSE", 0)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()
