"""The process that `background.spawn` starts. Its run's id and order come on standard input."""

import os
import pickle
import sys

from tidebook.errors import UsageError
from tidebook.invocation.background import Order, Part
from tidebook.invocation.checks import checked_work
from tidebook.invocation.foreground import stopping_on_signals
from tidebook.ledger.runs import Status
from tidebook.runner.results import Result, combine
from tidebook.runner.run import Run


def carry_out(run_id: int, order: Order) -> None:
    with order.runtime() as runtime, stopping_on_signals(runtime):
        if runtime.writable_ledger().runs.adopt(run_id, os.getpid()):
            run = Run(runtime, order.command, order.names, reserved=run_id)
            run.execute(lambda: combine("run", " ".join(order.names), [_do(run, part) for part in order.parts]))


def _do(run: Run, part: Part) -> Result:
    run.ended.clear()  # what the parts before this one did has had its alerts
    try:
        return checked_work(run.runtime, part.names, part.options).do(run)
    except UsageError as error:
        run.runtime.log.error(str(error))
        return Result("run", " ".join(part.names), Status.FAILED, run.runtime.secrets.mask(str(error)))


if __name__ == "__main__":
    carry_out(*pickle.load(sys.stdin.buffer))
