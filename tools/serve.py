"""The same as `tf-transformer serve`."""

import sys

from tf_transformer.cli import run_command

if __name__ == "__main__":
    sys.exit(run_command("serve", sys.argv[1:]))
