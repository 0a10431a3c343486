"""Running things as a user does: in a process of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


def tool(name, *flags):
    return [sys.executable, str(ROOT / "tools" / f"{name}.py"), *map(str, flags)]


def environment(**changes):
    """A value of None unsets a variable."""
    merged = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"} | changes
    return {name: value for name, value in merged.items() if value is not None}


def run(command, cwd=None, **changes):
    """Runs a command that must succeed."""
    done = subprocess.run(
        command, cwd=cwd, env=environment(**changes), capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def python(code, *arguments, **changes):
    return run([sys.executable, "-c", code, *map(str, arguments)], **changes)
