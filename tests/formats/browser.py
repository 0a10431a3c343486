"""A web export, served from loopback and opened in Chromium."""

import contextlib
import functools
import http.server
import shutil
import threading

import pytest
from commands import BROWSER

needs_browser = pytest.mark.skipif(
    not (BROWSER and shutil.which("npm")), reason="there is no Chromium, or no npm"
)
SOFTWARE_GPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def opened(site, path="", arguments=()):
    """The page at `path`, and the list of all that it has requested."""
    from playwright.sync_api import sync_playwright

    handler = functools.partial(_Quiet, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=BROWSER, args=list(arguments))
                page, requests = browser.new_page(), []
                page.context.on("request", requests.append)
                page.goto(f"http://127.0.0.1:{server.server_port}/{path}")
                yield page, requests
        finally:
            server.shutdown()


@contextlib.contextmanager
def module(site, accelerator="wasm"):
    """translate(texts, **options), through translator.js."""
    with opened(site, "vendor/", SOFTWARE_GPU if accelerator == "webgpu" else ()) as (page, _):
        translator = page.evaluate_handle(
            "async accelerator => (await import('/translator.js')).load({accelerator})", accelerator
        )
        each = """async (translator, [texts, options]) => {
            const found = [];
            for (const text of texts) found.push(await translator.translate(text, options));
            return found;
        }"""
        yield lambda texts, **options: translator.evaluate(each, [list(texts), options])


def typed(page, text):
    """What the page shows once it has translated `text`."""
    page.locator("textarea").press_sequentially(text)
    page.wait_for_timeout(300)  # It waits for a pause in the typing.
    page.locator("output[aria-busy=false]:not(:empty)").wait_for(timeout=120_000)
    return page.locator("output").text_content()
