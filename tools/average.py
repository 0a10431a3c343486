"""The same as `tf-transformer average`."""

import sys

from tf_transformer.cli import run_command

if __name__ == "__main__":
    sys.exit(run_command("average", sys.argv[1:]))
