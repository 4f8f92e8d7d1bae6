"""The `facedet` command."""

import argparse
import sys
from importlib import import_module

from facedet_torch import __version__

COMMANDS = ("detect", "export", "evaluate", "train")


def main() -> None:
    parser = argparse.ArgumentParser("facedet", epilog="Each command has its own --help.")
    parser.add_argument("--version", action="version", version=f"facedet {__version__}")
    parser.add_argument("command", choices=COMMANDS)
    command = parser.parse_args(sys.argv[1:2]).command
    sys.argv[:2] = [f"facedet {command}"]
    import_module(f"facedet_torch.{command}").main()


if __name__ == "__main__":
    main()
