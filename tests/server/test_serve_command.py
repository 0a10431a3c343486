import json
import re
import signal
import socket
import subprocess
import sys

import pytest
from commands import ROOT
from libretranslatepy import LibreTranslateAPI
from server.serving import PREDICT, answer, command, post, until

from tf_transformer import Translator
from tf_transformer.cli import run_command

# A model that is slow, so that a request is under way when the signal comes.
SLOW_SERVER = """
import sys, time
from translator.fake_engine import FakeEngine
from tf_transformer import cli, engines
from tf_transformer.application.server import limits, tf_serving
limits.GRACE_SECONDS = 3
tf_serving._listed = lambda *_: " " * 20_000_000  # An n_best answer that no socket holds.
seconds = {"Slow.": 1, "Stuck.": 1000}
engines.load = lambda *_, **__: FakeEngine(lambda text: time.sleep(seconds.get(text, 0)) or text)
status = cli.run_command("serve", sys.argv[1:])
sys.exit(status or "tensorflow" in sys.modules)
"""


def test_sigterm_finishes_requests_and_no_text_is_logged():
    program = [sys.executable, "-c", SLOW_SERVER]
    flags = ["--model=fake", "--model_name=mine", "--allow_origins=https://a.org,http://B:81/"]
    with command(*flags, program=program, TF_TRANSFORMER_API_KEY="key") as server:
        assert server.translate("Hi")[0] == 403
        status, body = server.ask("/translate?q=endless+text&source=en&target=de&api_key=key", "")
        assert status == 200 and body["warnings"]
        asked = server.send("/languages", None, {"Origin": "http://b:81"}).getresponse()
        assert asked.getheader("Access-Control-Allow-Origin") == "http://b:81"
        broken = {"Content-Type": "multipart/form-data; boundary=B"}
        assert server.ask("/translate", "private text", broken)[0] == 400
        slow = server.send("/v1/models/mine:predict", {"instances": ["Slow."], "api_key": "key"})
        until(lambda: server.metric("requests_in_progress"))
        server.process.send_signal(signal.SIGTERM)
        assert answer(slow)[1]["predictions"][0]["translation"] == "Slow."
        assert server.process.communicate(timeout=120) == ("", "")
        assert server.process.returncode == 0


@pytest.mark.slow
def test_sigterm_waits_for_no_client_and_no_batch_beyond_the_grace_period():
    with command("--model=fake", program=[sys.executable, "-c", SLOW_SERVER]) as server:
        body = {"signature_name": "n_best", "instances": ["Hi"]}
        with server.raw(post(PREDICT, json.dumps(body))) as unread, server.raw(b"GET / HT"):
            unread.recv(1)
            stuck = server.send(PREDICT, {"instances": ["Stuck."]})
            until(lambda: server.metric("requests_in_progress"))
            server.process.send_signal(signal.SIGTERM)
            assert answer(stuck) == (503, {"error": "The server is shutting down."})
            assert server.process.wait(25) == 0  # Sooner than a stalled client is dropped.


def test_mistakes_in_flags_are_named_before_the_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag, message in {
            f"--port={taken.getsockname()[1]}": "Address already in use. Choose another",
            "--port=70000": "--port must be",
            "--model_name=a/b": "--model_name may hold",
            "--allow_origins=example.org": "https://HOST",
            "--max_requests=0": "max_requests must be at least 1",
            "--glossary=absent.tsv": "is not a file",
        }.items():
            assert run_command("serve", ["--model=absent", flag]) == 1
            assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_manuals_commands_get_what_translate_gives(real_model):
    """Each `curl` of the manual runs, and each answer that the manual shows is the real one."""
    manual = (ROOT / "docs/serving.md").read_text("utf-8")
    examples = re.findall(r"```sh\n(curl .*?)```\n(?:\n```json\n(.*?)```)?", manual, re.DOTALL)
    texts = ["Hello {name}! I was born in 1987.", "It rains. We stay in.", "Where is the station?"]
    expected = Translator.load(real_model).translate(texts)
    with command(f"--model={real_model}") as server:
        client = LibreTranslateAPI(server.url)
        assert [client.translate(text, "en", "de") for text in texts] == expected
        printed = ""
        for lines, shown in examples:
            script = lines.replace("http://127.0.0.1:8501", server.url)
            script = script.replace("curl ", "curl --fail --noproxy '*' ")
            assert script.count(server.url) == script.count("curl ")
            output = subprocess.run(["sh", "-ec", script], check=True, capture_output=True).stdout
            printed += output.decode()
            if shown:
                rounded = {"parse_float": lambda number: pytest.approx(float(number), abs=0.01)}
                assert json.loads(output) == json.loads(shown, **rounded)
    assert all(translation in printed for translation in expected)
