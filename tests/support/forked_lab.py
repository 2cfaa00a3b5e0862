"""Running `lab` in a fork of this process.

The tests call it thousands of times. To start Python for each would take a quarter of their CPU
time. Lab.command() still runs the program itself.
"""

import gc
import os
import sys
import traceback

from berth_lab.cli import main


def in_place_of_exec(words, environment):
    """A preexec_fn for subprocess.Popen, which runs `lab WORDS` and never returns."""

    def run():
        status = 1
        try:
            gc.disable()  # A file's finalizer would close a descriptor that has been reused.
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # Popen waits for one of these.
            sys.stdout, sys.stderr = (os.fdopen(fd, "w", buffering=1) for fd in (1, 2))
            os.environ.clear()
            os.environ.update(environment)
            status = main(words)
        except SystemExit as ending:
            status = ending.code
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    return run
