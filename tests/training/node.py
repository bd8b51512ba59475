"""The program of a `torchrun` worker: the command line, which can be made to hang in a step.

With HANG_FILE set, the worker writes its process id there in step `HANG_STEP`, and waits to be
killed. So a test kills it at a known point, however slow the machine is.
"""

import os
import sys
import time
from pathlib import Path

from weatherzoo.cli import main
from weatherzoo.training import loop

HANG_STEP = 6


def hang_in_a_step(file):
    backward = loop.backward

    def hooked(objective, loader, step):
        if step + 1 == HANG_STEP:
            draft = file.with_suffix(".draft")
            draft.write_text(str(os.getpid()))
            draft.rename(file)
            time.sleep(600)
            os._exit(1)
        return backward(objective, loader, step)

    loop.backward = hooked


if __name__ == "__main__":
    if os.environ.get("HANG_FILE"):
        hang_in_a_step(Path(os.environ["HANG_FILE"]))
    main(sys.argv[1:])
