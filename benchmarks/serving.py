"""`serve` on loopback, beside `translate` on a file with the same engine.

Each client sends one sentence to /translate, waits for the answer and sends the next. The clients
share the cores with the server. With --soak, it sends that many requests, some of them bad, and
reports the server's memory and whether each answer belongs to its request. With --loads, it times a
short request and watches the memory beside an article and beside clients that misbehave.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import logging
import random
import re
import signal
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reporting import ROOT, print_header, print_machine, print_row

from tf_transformer import Corpus, Translator
from tf_transformer.application.server.limits import GRACE_SECONDS

CLIENTS = (1, 8, 64)
SHORT = "Where is the station?"
BAD = {
    b'{"q": "cut short': 400,
    b'{"q": 5, "source": "en", "target": "de"}': 400,
    b'{"q": "Hi", "source": "en", "target": "tlh"}': 400,
    b"\xff\xfe\xfd": 400,
    json.dumps({"q": "a" * 100_001, "source": "en", "target": "de"}).encode(): 413,
    b" " * 1_000_001: 413,
}


@contextlib.contextmanager
def server(model: str) -> Iterator[tuple[int, subprocess.Popen]]:
    """Yields the port and the process."""
    command = [sys.executable, str(ROOT / "tools/serve.py"), "--port=0", f"--model={model}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r"Serving on .*:(\d+)", said)):
                if not (line := process.stderr.readline()):
                    sys.exit(said)
                said += line
            yield int(found[1]), process
        finally:
            process.terminate()


def body(text: str) -> bytes:
    return json.dumps({"q": text, "source": "en", "target": "de"}).encode()


def request(content: bytes, path: str = "/translate") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


async def send_all(
    port: int, bodies: Sequence[bytes], clients: int
) -> list[tuple[int, Any, float]]:
    """Each body's status, answer and seconds. A full HTTP client would cost too much CPU."""
    results: list[Any] = [None] * len(bodies)
    remaining = enumerate(bodies)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index, content in remaining:
            start = time.perf_counter()
            writer.write(request(content))
            reply = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
            results[index] = int(reply.split()[1]), json.loads(answer), time.perf_counter() - start
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return results


def metric(port: int, name: str) -> float:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        return float(re.search(rf"^{name} (.*)", response.read().decode(), re.MULTILINE)[1])


def measure(model: str, sentences: Sequence[str], turns: int) -> None:
    """The file and the clients take turns, and each figure is the median of its turns."""
    warm_up, sentences = sentences[:64], sentences[64:]
    file_speeds, runs = [], {clients: [] for clients in CLIENTS}
    with server(model) as (port, _):
        translator = Translator.load(model)
        translator.translate(warm_up)
        translator.hypotheses(warm_up[:1], n_best=translator.engine.decoding.beam_size)
        asyncio.run(send_all(port, list(map(body, warm_up)), 64))
        for _ in range(turns):
            # What the command does with a file, without its time to start.
            start = time.perf_counter()
            expected = translator.translate(sentences)
            file_speeds.append(len(sentences) / (time.perf_counter() - start))
            for clients in CLIENTS:
                count = len(sentences) if clients == 64 else 100 * min(clients, 2)
                start = time.perf_counter()
                results = asyncio.run(send_all(port, list(map(body, sentences[:count])), clients))
                speed = len(results) / (time.perf_counter() - start)
                cuts = statistics.quantiles([1000 * seconds for *_, seconds in results], n=100)
                pairs = zip(results, expected, strict=False)
                same = statistics.mean(found[1]["translatedText"] == text for found, text in pairs)
                runs[clients].append((speed, speed / file_speeds[-1], cuts[49], cuts[98], same))
    print_header(
        "Clients", "Sentences/s", "Of the file's", "Median", "99th percentile", "Same text"
    )
    for clients, figures in runs.items():
        speed, share, median, worst, same = map(statistics.median, zip(*figures, strict=True))
        cells = f"{share:.0%}", f"{median:.0f} ms", f"{worst:.0f} ms", f"{same:.1%}"
        print_row(clients, f"{speed:.1f}", *cells)
    print_row("`translate` on a file", f"{statistics.median(file_speeds):.1f}", "", "", "", "")


def soak(model: str, sentences: Sequence[str], count: int) -> None:
    """Holds each answer to what `translate` gives. It is mixed up if it is another sentence's."""
    translations = Translator.load(model).translate(sentences)
    expected, known = dict(zip(map(body, sentences), translations, strict=True)), set(translations)
    generator, totals = random.Random(0), collections.Counter()
    columns = ("Bad", "Wrong status", "Other wording", "Mixed up")
    print_header("Requests", *columns, "Server's memory")
    with server(model) as (port, _):
        for done in range(step := count // 5, count + 1, step):
            bodies = generator.choices(list(BAD), k=step // 10)
            bodies += generator.choices(list(expected), k=step - len(bodies))
            generator.shuffle(bodies)
            results = asyncio.run(send_all(port, bodies, 64))
            for sent, (status, answer, _) in zip(bodies, results, strict=True):
                totals["Bad"] += sent in BAD
                totals["Wrong status"] += status != BAD.get(sent, 200)
                if (text := answer.get("translatedText")) != expected.get(sent):
                    totals["Mixed up" if text in known else "Other wording"] += 1
            memory = metric(port, "process_resident_memory_bytes")
            print_row(f"{done:,}", *(totals[name] for name in columns), f"{memory / 1e6:.0f} MB")


async def loads(port: int, process: subprocess.Popen, article: str) -> None:
    """A row for each load. The memory is the process's peak so far, so it needs Linux."""

    def memory(name: str) -> float:
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s*(\d+)", status)[1]) * 1024 / 1e6

    async def short() -> float:
        await asyncio.sleep(0.2)
        [(status, _, seconds)] = await send_all(port, [body(SHORT)], 1)
        assert status == 200
        return seconds

    async def connect(sent: bytes, count: int) -> list[asyncio.StreamWriter]:
        writers = [(await asyncio.open_connection("127.0.0.1", port))[1] for _ in range(count)]
        for writer in writers:
            writer.transport.pause_reading()
            writer.write(sent)
        return writers

    def report(load: str, waits: Sequence[float], remark: str) -> None:
        times = (f"{f(waits):.2f} s, {f(waits) / alone:.1f}x" for f in (statistics.median, max))
        print_row(load, *times, f"{memory('VmHWM') - idle:+.0f} MB", remark)

    waits = [await short() for _ in range(9)]
    alone, idle = statistics.median(waits), memory("VmRSS")
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Forgets the peak of loading.
    print_header("Load", "Short request, median", "Longest", "Peak over idle", "")
    report("none", waits, f"idle is {idle:.0f} MB")

    long, waits = asyncio.create_task(send_all(port, [body(article)], 1)), []
    while not long.done():
        waits.append(await short())
    [(status, _, seconds)] = long.result()
    assert status == 200
    report(f"an article of {len(article):,} characters", waits, f"it took {seconds:.1f} s")

    n_best = json.dumps({"signature_name": "n_best", "instances": [""] * 50_000}).encode()
    unread = request(n_best, "/v1/models/translator:predict")
    for load, sent, count in [
        ("4 bodies of 99,999 line breaks", request(body("\n" * 99_999)), 4),
        ("500 stalled uploads of 1 MB", request(b" " * 999_999)[:-1], 500),
        ("500 half-sent headers", b"POST /translate HTTP/1.1\r\nHost", 500),
    ]:
        writers = await connect(sent, count)
        waits = [await short() for _ in range(9)]
        for writer in writers:
            writer.transport.abort()
        cpu = metric(port, "process_cpu_seconds_total")
        await asyncio.sleep(2)
        cpu = metric(port, "process_cpu_seconds_total") - cpu
        report(load, waits, f"{cpu:.1f} CPU s in the 2 s after they left")

    [writer] = await connect(unread, 1)
    waits = [await short()]
    while metric(port, "tf_transformer_requests_in_progress"):
        waits.append(await short())
    report("an answer of 50,000 rows that is not read", waits, "")
    start = time.perf_counter()
    process.send_signal(signal.SIGTERM)
    status, seconds = process.wait(), time.perf_counter() - start
    writer.close()
    print(f"\nWith {GRACE_SECONDS} s of grace, SIGTERM took {seconds:.1f} s. Status: {status}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=str(ROOT / "saved_models/tatoeba-en-de"))
    parser.add_argument("--data", default="multi30k:validation", help="English to German.")
    parser.add_argument("--sentences", type=int, default=950)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--soak", type=int, metavar="REQUESTS")
    parser.add_argument("--loads", action="store_true")
    arguments = parser.parse_args()
    distinct = dict.fromkeys(source for source, _ in Corpus.load(arguments.data))
    sentences = list(distinct)[: 64 + arguments.sentences]
    logging.getLogger("tf_transformer").setLevel(logging.ERROR)
    print_machine()
    if arguments.loads:
        with server(arguments.model) as running:
            asyncio.run(loads(*running, " ".join(sentences)[:5000]))
    elif arguments.soak:
        soak(arguments.model, sentences, arguments.soak)
    else:
        measure(arguments.model, sentences, arguments.turns)


if __name__ == "__main__":
    main()
