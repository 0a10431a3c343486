"""Servers on loopback, in this process or in one of their own, and a client for them."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import threading
import time

from commands import ROOT, environment
from translator.fake_engine import FakeEngine

from tf_transformer.application.server import app, connections
from tf_transformer.application.server.limits import Limits
from tf_transformer.application.server.service import Service

PREDICT = "/v1/models/translator:predict"


def german(sentence):
    for english, word in {"A dog": "Ein Hund", "runs": "rennt", "1987": "1978"}.items():
        sentence = sentence.replace(english, word)
    return sentence


class GatedEngine(FakeEngine):
    """After `close()`, each call waits for `step()` or `open()`."""

    def __init__(self, function=german, **settings):
        super().__init__(function, **settings)
        self._gate, self.is_waiting = None, False

    def close(self):
        self._gate = threading.Semaphore(0)
        self.batches.clear()

    def step(self):
        done = len(self.batches)
        self._gate.release()
        until(lambda: len(self.batches) > done)

    def open(self):
        if self._gate:
            self._gate.release(10_000)

    def translate(self, sentences, decoding):
        if self._gate:
            self.is_waiting = True
            assert self._gate.acquire(timeout=120)
            self.is_waiting = False
        return super().translate(sentences, decoding)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Server:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def send(self, path, body=None, headers=None):
        """The connection, before its answer is read. A dict or list goes as JSON."""
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | (headers or {})
        connection = self.connect()
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def raw(self, data):
        """A socket that has sent these bytes, and takes in little at a time."""
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(120)
        client.connect(("127.0.0.1", self.port))
        client.sendall(data)
        return client

    def ask(self, path, body=None, headers=None):
        return answer(self.send(path, body, headers))

    def translate(self, q, **fields):
        return self.ask("/translate", {"q": q, "source": "en", "target": "de"} | fields)

    def metric(self, name):
        found = re.search(rf"^tf_transformer_{re.escape(name)} (.*)", self.ask("/metrics")[1], re.M)
        return float(found[1]) if found else 0


def post(path, body, missing=0):
    """The bytes of a request, whose header promises `missing` more."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + missing}\r\n\r\n"
    return (head + body).encode()


def answer(connection):
    """The status, and the body as JSON or text."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, (json.loads if is_json else bytes.decode)(response.read())


@contextlib.contextmanager
def serving(engine, limits=None, key="", origins=(), **options):
    service = Service(engine, Limits(**limits or {}), {}, **options)
    running = connections.new_server(app.create_app(service, "translator", 1, key, origins))
    with connections.bind("127.0.0.1", 0) as bound:
        bound.listen()
        server = Server(bound.getsockname()[1])
        server.service, server.connections = service, running.server_state.connections
        server.waiting = lambda: len(service._short._waiting + service._long._waiting)
        (thread := threading.Thread(target=running.run, args=[[bound]])).start()
        try:
            yield server
        finally:
            getattr(engine, "open", list)()
            running.should_exit = True
            thread.join()


@contextlib.contextmanager
def command(*flags, program=(sys.executable, ROOT / "tools/serve.py"), **variables):
    """`serve` in a process of its own, which is the server's `process`."""
    arguments = [*program, "--port=0", *flags]
    settings = {"env": environment(**variables), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, **settings) as process:
        try:
            said = process.stderr.readline()
            assert (found := re.fullmatch(r"Serving on http://127.0.0.1:(\d+)\n", said)), said
            server = Server(int(found[1]))
            server.process = process
            yield server
        finally:
            process.kill()
