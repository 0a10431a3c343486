import gc
import itertools
import sys

from server.serving import PREDICT, GatedEngine, answer, german, serving, until

WORDS = ["".join(letters) for letters in itertools.product("abcdefgh", repeat=3)]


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
        until(lambda: server.waiting() == 41)
        engine.open()
        assert translations(first) == ["Wait."] and len(translations(listed)[0]) == 4
        for word, connection in others.items():
            assert translations(connection) == [f"Ein Hund {word}", word]
        assert sorted(map(len, engine.batches)) == [1, 1, 40]
        assert server.metric('requests_total{endpoint="predict",status="200"}') == 22


def test_a_short_request_overtakes_long_ones_even_of_one_line():
    long = " ".join(f"A dog {word} runs." for word in WORDS[:80])
    with serving(engine := GatedEngine(), protect=False, batch_size=8) as server:
        first = occupy(server, engine)
        slow = [send(server, long) for _ in range(3)]
        until(lambda: server.waiting() == 3 * 8)
        short = send(server, "A dog runs.")
        until(lambda: server.waiting() == 3 * 8 + 1)
        engine.step()
        engine.step()
        assert translations(first) == ["Wait."] and translations(short) == ["Ein Hund rennt."]
        engine.open()
        assert list(map(translations, slow)) == [[german(long)]] * 3
        assert max(map(len, engine.batches)) == 8


def test_the_work_of_a_client_that_left_is_dropped():
    with serving(engine := GatedEngine(), protect=False) as server:
        first = occupy(server, engine)
        leaving = send(server, *WORDS)
        until(server.waiting)
        leaving.close()
        assert server.ask("/health")[0] == 200  # By now the server has seen the disconnection.
        engine.open()
        until(lambda: server.metric('requests_total{endpoint="predict",status="499"}'))
        assert translations(first) == engine.seen == ["Wait."]
        assert server.metric("requests_in_progress") == 0


def test_past_a_limit_the_refusal_comes_while_the_model_is_still_busy():
    limits = {"max_body_bytes": 1000, "max_characters": 50, "max_requests": 2}
    with serving(engine := GatedEngine(), limits, protect=False) as server:
        first = occupy(server, engine)
        for text in ("a" * 51, ["a" * 26] * 2, [""] * 51):
            status, body = server.translate(text)
            assert status == 413 and "limit is 50" in body["error"]
        too_large = (413, {"error": "The body is larger than the limit of 1,000 bytes."})
        assert server.ask(PREDICT, b"", {"Content-Length": "5000000000"}) == too_large
        assert server.ask(PREDICT, iter([b" " * 600] * 2)) == too_large
        assert server.ask(PREDICT, b" " * 20_000_000, {"Connection": "close"}) == too_large
        second = send(server, "a" * 50)
        until(server.waiting)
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
        until(lambda: server.waiting() == 2)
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
