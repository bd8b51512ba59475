"""A script that runs the command, and kills itself in the middle of a forecast."""

_SCRIPT = """
import glob, os, signal, sys, time
from weatherzoo.cli import main
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.forecasting import batches

batches.MAX_BATCH, step, fatal, calls = 2, TorchForecaster.step, int(sys.argv[1]), []

def noted(*arguments):
    calls.append(os.environ.get("RANK", "-"))
    if len(calls) == fatal:
        while len(glob.glob(".*.resumable/finished/*")) < {parts}:  # another thread marks them
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    with open("calls", "a") as file:
        file.write(calls[-1])
    return step(*arguments)

TorchForecaster.step = noted
main(sys.argv[2:])
"""


def killing_script(finished_parts=0):
    """Return the source of `script.py FATAL COMMAND...`, which works in batches of 2.

    Each call of the model is noted in the file `calls`. At call number FATAL the process waits
    until `finished_parts` parts are marked, and is then killed.
    """
    return _SCRIPT.format(parts=finished_parts)
