"""The entry point for launchers: `accelerate launch -m vlssl.train RECIPE [key=value ...]`."""

import sys

from vlssl.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
