"""A folder served on the loopback address, as the Hugging Face Hub would serve `group/tiny`."""

import contextlib
import hashlib
import http.server
import os
import threading
from pathlib import Path


@contextlib.contextmanager
def serving(folder, home):
    """Yields the environment for a command, and the list of the paths that get asked for."""
    asked = []

    class Hub(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(folder / path.removeprefix("/group/tiny/resolve/main/").lstrip("/"))

        def end_headers(self):
            asked.append(self.path)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha1(self.path.encode()).hexdigest()}"')
            if not Path(self.translate_path(self.path)).exists():
                kind = "Entry" if self.path.startswith("/group/tiny/") else "Repo"
                self.send_header("X-Error-Code", f"{kind}NotFound")
            super().end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if name[:3] != "HF_"}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        environment |= {"HF_HOME": str(home), "HF_HUB_DISABLE_TELEMETRY": "1"}
        try:
            yield environment, asked
        finally:
            server.shutdown()
