"""The `weft` command, which is the C executable that was built with the library."""

import os
import signal
import sys

from weft._library import PATH


def main() -> None:
    executable = PATH.resolve().parent.parent / "bin" / "weft"
    # Python ignores these, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(executable, ["weft", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"weft: cannot run {executable}: {error.strerror}")


if __name__ == "__main__":
    main()
