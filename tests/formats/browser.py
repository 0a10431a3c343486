"""Web pages, served from loopback and opened in Chromium or Firefox. Neither reaches further."""

import contextlib
import functools
import http.server
import json
import os
import queue
import shutil
import signal
import subprocess
import threading

import pytest
from commands import BROWSER

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
needs_browser = pytest.mark.skipif(
    not (BROWSER and shutil.which("npm")), reason="there is no Chromium, or no npm"
)
SOFTWARE_GPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
_OFFLINE = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class _Host(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        if self.path == "/report":
            self.server.reports.put(
                json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            )
        self.send_error(404)


@contextlib.contextmanager
def hosted(site):
    """A file server. Its `reports` are what pages have posted to /report."""
    handler = functools.partial(_Host, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as host:
        host.url, host.reports = f"http://127.0.0.1:{host.server_port}", queue.Queue()
        threading.Thread(target=host.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()


def launched(browser_type, *arguments):
    return browser_type.launch(executable_path=BROWSER, args=[*_OFFLINE, *arguments])


@contextlib.contextmanager
def chromium():
    """A browser context, which may use the clipboard."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = launched(playwright.chromium)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(120_000)
        yield context


@contextlib.contextmanager
def opened(site):
    """The page in a browser of its own, and the list of all that it has requested."""
    with hosted(site) as host, chromium() as context:
        page, requests = context.new_page(), []
        context.on("request", lambda request: requests.append(request))
        page.goto(host.url)
        yield page, requests


def module(page, url, accelerator="wasm"):
    """translate(texts, method, **options), through the translator.js at `url`."""
    page.goto(f"{url}/vendor/")
    translator = page.evaluate_handle(
        "async accelerator => (await import('/translator.js')).load({accelerator})", accelerator
    )
    each = """async (translator, [texts, method, options]) => {
        const found = [];
        for (const text of texts) found.push(await translator[method](text, options));
        return found;
    }"""
    return lambda texts, method="translate", **options: translator.evaluate(
        each, [list(texts), method, options]
    )


def typed(page, text):
    """What the page shows once it has translated `text`."""
    page.locator("textarea").fill(text)
    page.locator("output[aria-busy=false]").wait_for()
    return page.locator("output").text_content()


def typed_in_firefox(site, text, scratch):
    """The page's translation and warnings. Playwright cannot drive a stock Firefox, so a script
    that is added to a copy of the page types, and reports back.
    """
    site = shutil.copytree(site, scratch / "site", copy_function=os.symlink)
    (site / "test.html").write_text(
        (site / "index.html").read_text("utf-8") + '<script defer src="test.js"></script>', "utf-8"
    )
    (site / "test.js").write_text(f"""
        const [box, result] = ["textarea", "output"].map((name) => document.querySelector(name));
        box.value = {json.dumps(text)};
        box.dispatchEvent(new Event("input"));
        setInterval(() => {{
          const texts = [result, ...document.querySelectorAll("li")].map((one) => one.textContent);
          const report = {{ method: "POST", body: JSON.stringify(texts) }};
          if (result.getAttribute("aria-busy") === "false") fetch("/report", report);
        }}, 100);""")
    with hosted(site) as host:
        # Whatever Firefox wants from elsewhere goes to this host as its proxy, and is refused.
        settings = {"dns.disabled": True, "proxy.type": 1, "proxy.failover_direct": False}
        settings |= {"proxy.allow_bypass": False, "trr.mode": 5}
        settings |= {
            f"{name}-service.enabled": False for name in ("captive-portal", "connectivity")
        }
        for scheme in ("http", "ssl"):
            settings |= {f"proxy.{scheme}": "127.0.0.1", f"proxy.{scheme}_port": host.server_port}
        lines = (f'user_pref("network.{name}", {json.dumps(on)});' for name, on in settings.items())
        (scratch / "user.js").write_text("\n".join(lines))
        command = [
            FIREFOX,
            "--headless",
            "--no-remote",
            "--profile",
            scratch,
            f"{host.url}/test.html",
        ]
        home = os.environ | {"HOME": str(scratch)}
        with subprocess.Popen(command, env=home, start_new_session=True) as firefox:
            try:
                return host.reports.get(timeout=300)
            finally:
                os.killpg(firefox.pid, signal.SIGKILL)
