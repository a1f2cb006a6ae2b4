"""Runs scripts in processes forked from this one, which imports the frameworks once for all.

The arguments are the modules to import. Each input line is a job, and gets one line in reply.
"""

import contextlib
import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path


def run(folder, kill_at):
    def print_or_die(step, *values):
        print(step, *values, flush=True)
        if step == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    os.chdir(folder)
    code = compile(Path("recipe.py").read_text(), "recipe.py", "exec")
    exec(code, {"__name__": "__main__", "print": print_or_die})


def start(folder, kill_at):
    """Fork a run, and return its process id and output pipe. The child exits without returning."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        return pid, reader
    os.setsid()
    os.dup2(writer, 1)
    os.dup2(os.open(Path(folder, "errors"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    try:
        run(folder, kill_at)
    except BaseException:
        traceback.print_exc()
        sys.exit(1)
    sys.exit(0)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    for line in sys.stdin:
        pid, reader = start(*json.loads(line))
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # Stop the run's orphaned workers. The resource tracker survives SIGTERM and cleans up.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGTERM)
        with os.fdopen(reader) as output:  # reading ends when the last worker exits
            print(json.dumps([status, output.read().splitlines()]), flush=True)
