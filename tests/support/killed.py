"""`python killed.py N ARGS…` runs Tidebook and sends it SIGKILL at the Nth commit boundary.

A boundary is the moment just before, and just after, any function of Tidebook that is named `commit`. That is
the name of every step that makes something durable: in the ledger, in databases and in stores.
"""

import itertools
import os
import signal
import sys
import threading

from tidebook.cli import main

target = int(sys.argv.pop(1))
package = os.environ.get("KILL_IN", "tidebook.")  # Only the boundaries in this part are counted.
boundaries = itertools.count(1)


def cross():
    if next(boundaries) == target:
        os.kill(os.getpid(), signal.SIGKILL)


def on_return(frame, event, value):
    if event == "return":
        cross()
    return on_return


def on_call(frame, event, value):
    if frame.f_code.co_name == "commit" and frame.f_globals["__name__"].startswith(package):
        cross()
        return on_return
    return None


threading.settrace(on_call)
sys.settrace(on_call)
main()
