import gc
import itertools
import json
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
from server.serving import PREDICT, GatedEngine, answer, german, post, serving, until
from translator.fake_engine import FakeEngine

from tf_transformer.application.server import batching, limits, tf_serving
from tf_transformer.application.translation.job import Job

WORDS = ["".join(letters) for letters in itertools.product("abcdefgh", repeat=3)]
LONG = " ".join(f"A dog {word} runs." for word in WORDS[:80])


def send(server, *texts):
    return server.send(PREDICT, {"instances": texts})


def translations(connection):
    return [row["translation"] for row in answer(connection)[1]["predictions"]]


def occupy(server, engine):
    """Sends a request that keeps the engine busy until its gate opens."""
    engine.close()
    connection = send(server, "Wait.")
    until(lambda: engine.is_waiting)
    return connection


def test_concurrent_requests_share_a_batch_and_each_gets_its_own_answer():
    with serving(engine := GatedEngine(), protect=False) as server:
        first = occupy(server, engine)
        others = {word: send(server, f"A dog {word}", word) for word in WORDS[:20]}
        listed = server.send(PREDICT, {"signature_name": "n_best", "instances": ["Hi"]})
        until(lambda: server.waiting() == 42)
        engine.open()
        assert translations(first) == ["Wait."] and len(translations(listed)[0]) == 4
        for word, connection in others.items():
            assert translations(connection) == [f"Ein Hund {word}", word]
        assert sorted(map(len, engine.batches)) == [1, 1, 40]
        assert server.metric('requests_total{endpoint="predict",status="200"}') == 22


def test_a_short_request_does_not_wait_for_the_batch_of_a_long_one():
    def engine(sentence):
        if sentence.endswith("runs."):
            begun.set()
            assert done.wait(30)
        return german(sentence)

    begun, done = threading.Event(), threading.Event()
    with serving(FakeEngine(engine), protect=False) as server:
        slow = send(server, LONG)
        until(begun.is_set)
        assert translations(send(server, "A dog")) == ["Ein Hund"]
        done.set()
        assert translations(slow) == [german(LONG)]


def test_long_requests_take_turns_in_batches_that_fit_the_engines_speed(monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_SECONDS", 0)
    with serving(engine := GatedEngine(), protect=False, batch_size=32) as server:
        engine.close()
        slow = send(server, LONG)
        until(lambda: engine.is_waiting)
        waiting = server.waiting()
        second = send(server, "Hi." + " " * 300)
        until(lambda: server.waiting() > waiting)
        for _ in range(3):
            engine.step()
        assert translations(second) == ["Hi."] and max(map(len, engine.batches)) == 4
        monkeypatch.setattr(batching, "_BATCH_SECONDS", 1000)
        engine.open()
        assert translations(slow) == [german(LONG)] and max(map(len, engine.batches)) == 32


def test_attention_from_several_batches_is_the_engines():
    class Attending(FakeEngine):
        def attention(self, sources, targets):
            rows, columns = self.padded_ids(targets, target=True), self.padded_ids(sources)
            return rows[:, :, None] * columns[:, None, :]

    engine, texts = Attending(), ["A dog runs and the cat sleeps.", "A dog."]
    assert engine.config.pad_id == 0
    batcher = batching.Batcher(engine, 1, 1, int)
    queued = batching.QueuedEngine(batcher, batching.Client(), engine.description)
    assert np.array_equal(
        queued.attention(texts, texts[::-1]), engine.attention(texts, texts[::-1])
    )
    batcher.engine = FakeEngine()
    assert queued.attention(texts, texts) is None


def test_the_work_of_a_client_that_left_is_dropped():
    with serving(engine := GatedEngine(), protect=False) as server:
        first = occupy(server, engine)
        leaving = send(server, *WORDS[:60])
        until(lambda: server.waiting() > 1)
        leaving.close()
        assert server.ask("/health")[0] == 200  # By now the server has seen the disconnection.
        engine.open()
        until(lambda: server.metric('requests_total{endpoint="predict",status="499"}'))
        assert translations(first) == engine.seen == ["Wait."]
        assert server.metric("requests_in_progress") == 0


@pytest.mark.parametrize("q", [" \n" * 49_999, ["1"] * 99_999], ids=len)
def test_many_lines_are_taken_a_few_at_a_time_until_their_clients_leave(q, monkeypatch):
    taken, left, translate = [], threading.Event(), Job.translate

    def watched(job, lines):
        taken.append(len(lines))
        assert left.wait(120)
        return translate(job, lines)

    with serving(FakeEngine()) as server:
        monkeypatch.setattr(Job, "translate", watched)
        clients = [
            server.send("/translate", {"q": q, "source": "en", "target": "de"}) for _ in "abcd"
        ]
        until(lambda: taken and server.metric("requests_in_progress") == 4)
        for client in clients:
            client.close()
        until(lambda: len(server.connections) == 0)
        left.set()
        until(lambda: server.metric('requests_total{endpoint="translate",status="499"}') == 4)
        assert taken == [256]
        assert server.translate("a\n" * 300)[1]["translatedText"] == "A\n" * 300
        assert server.translate("\n" * 99_999)[1]["translatedText"] == "\n" * 99_999
        assert taken == [256, 256, 44]


def test_stalled_uploads_count_towards_a_limit_that_small_requests_pass():
    with serving(FakeEngine(german), {"max_body_bytes": 64_000}) as server:
        tracemalloc.start()
        stalled = [server.raw(post("/translate", " " * 63_000, missing=1)) for _ in range(200)]
        busy = 'requests_total{endpoint="translate",status="429"}'
        until(lambda: server.metric(busy) >= 200 - 65)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert held < 200 * 63_000 * 0.75
        assert server.translate("A dog")[1]["translatedText"] == "Ein Hund"
        for client in stalled:
            client.close()
        until(lambda: not server.connections)
        assert server.translate("A dog", padding=" " * 63_000)[0] == 200


def test_a_client_that_stalls_is_dropped_but_not_one_that_waits_for_the_model(monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.5)
    whole = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
    row = tf_serving._row
    monkeypatch.setattr(tf_serving, "_row", lambda _: " " * 20_000_000)  # More than a socket holds.
    with serving(engine := GatedEngine(), protect=False) as server:
        unread = server.raw(post(PREDICT, json.dumps({"instances": ["Hi"]})))
        unread.recv(1)
        monkeypatch.setattr(tf_serving, "_row", row)
        patient = occupy(server, engine)
        upload = server.raw(post("/translate", "q=", missing=9))
        stalled = [server.raw(sent) for sent in (b"", whole[:-2], whole + whole[:-2])]
        assert upload.recv(12) == b"HTTP/1.1 408"
        until(lambda: len(server.connections) == 1)
        time.sleep(0.1)
        engine.open()
        assert translations(patient) == ["Wait."]
        for client in [unread, upload, *stalled]:
            client.close()


@pytest.mark.parametrize("text", ["Stop.", "Stop." + " " * 300], ids=["short", "long"])
def test_if_a_batching_thread_dies_requests_fail_and_health_says_so(text, caplog):
    engine = GatedEngine(lambda sentence: sys.exit(sentence) if sentence in text else sentence)
    with serving(engine, protect=False) as server:
        engine.close()
        fatal = send(server, text)
        until(lambda: engine.is_waiting)
        behind = send(server, text.replace("Stop", "Hi"))
        until(lambda: server.waiting() == 2)
        engine.open()
        found = [answer(fatal), answer(behind), server.translate("Hi")]
        found += map(server.ask, ["/health", "/v1/models/translator"])
        assert found == [(503, {"error": batching.STOPPED})] * 5
    assert "SystemExit" in caplog.text and "Stop." not in caplog.text


def test_past_a_limit_the_refusal_comes_while_the_model_is_still_busy():
    small = {"max_body_bytes": 1000, "max_characters": 50, "max_requests": 2}
    with serving(engine := GatedEngine(), small, protect=False) as server:
        first = occupy(server, engine)
        for text in ("a" * 51, ["a" * 26] * 2, [""] * 51):
            status, body = server.translate(text)
            assert status == 413 and "limit is 50" in body["error"]
        too_large = (413, {"error": "The body is larger than the limit of 1,000 bytes."})
        assert server.ask(PREDICT, b"", {"Content-Length": "5000000000"}) == too_large
        assert server.ask(PREDICT, iter([b" " * 600] * 2)) == too_large
        assert server.ask(PREDICT, b" " * 20_000_000, {"Connection": "close"}) == too_large
        second = send(server, "a" * 50)
        until(lambda: server.waiting() == 2)
        refused = send(server, "Hi").getresponse()
        assert (refused.status, refused.getheader("Retry-After")) == (429, "1")
        engine.open()
        assert translations(first) + translations(second) == ["Wait.", "a" * 50]
        assert translations(send(server, "Hi")) == ["Hi"]


def test_a_sentence_that_breaks_the_engine_fails_only_its_own_request(caplog):
    def fragile(sentence):
        if "secret" in sentence:
            raise RuntimeError(f"cannot read {sentence}")
        return sentence

    with serving(engine := GatedEngine(fragile), protect=False) as server:
        first = occupy(server, engine)
        good, bad = send(server, "Hi"), send(server, "My secret")
        until(lambda: server.waiting() == 3)
        engine.open()
        assert translations(first) + translations(good) == ["Wait.", "Hi"]
        assert answer(bad) == (500, {"error": "The server failed to translate this."})
    assert "RuntimeError" in caplog.text and "My secret" not in caplog.text


def test_an_open_code_fence_does_not_reach_the_next_request():
    with serving(GatedEngine(), keep_layout=True) as server:
        assert server.translate("```\nA dog")[1]["translatedText"] == "```\nA dog"
        assert server.translate("  A dog")[1]["translatedText"] == "  Ein Hund"


def test_good_and_bad_requests_leave_nothing_behind():
    def blocks_after(rounds):
        for _ in range(rounds):
            statuses = [server.translate(q)[0] for q in ("A dog runs.", 5, "a" * 51, "a" * 1001)]
            assert statuses == [200, 400, 413, 413]
            engine.batches.clear()
            engine.decodings.clear()
        gc.collect()
        return sys.getallocatedblocks()

    with serving(engine := GatedEngine(), {"max_body_bytes": 1000, "max_characters": 50}) as server:
        before = blocks_after(20)
        grown = blocks_after(150) - before
    assert grown < 600  # One block for each request.
