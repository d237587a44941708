"""Noticing that a runner has died, and freeing its units."""

import os
import shutil
from functools import cache
from pathlib import Path

from tidebook.config.project import Project
from tidebook.connectors.context import Log
from tidebook.ledger import Ledger
from tidebook.ledger.runs import Holder, Status
from tidebook.processes import end_processes


@cache
def this_machine() -> str:
    """Containers can share a host name, but process ids mean the same only within one namespace."""
    namespace = Path("/proc/self/ns/pid")
    return f"{os.uname().nodename}/{namespace.stat().st_ino if namespace.exists() else ''}"


def is_dead(holder: Holder) -> bool:
    """If its process id has come to mean another process, a dead holder is noticed only when its lease ends."""
    if holder.expired or holder.machine != this_machine():
        return bool(holder.expired)
    if holder.pid == os.getpid():
        return False
    import psutil

    try:
        return bool(psutil.Process(holder.pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def dead_runs(ledger: Ledger) -> dict[int, Holder]:
    return {holder.id: holder for holder in ledger.runs.runners() if is_dead(holder)}


def live_runs(ledger: Ledger) -> set[int]:
    return {holder.id for holder in ledger.runs.runners() if not is_dead(holder)}


def take_over(project: Project, ledger: Ledger, log: Log, own_run: int | None) -> None:
    # The order matters: a run that is ended can claim and commit no more, and only then do its units become free.
    for run_id, holder in dead_runs(ledger).items():
        if run_id != own_run:
            cause = "was silent for longer than its lease" if holder.expired else "died"
            ledger.runs.end(run_id, Status.ABORTED, f"Its process, {holder.pid}, {cause}.")
    ledger.batches.reopen_abandoned()
    for claim, run_id, token, machine in ledger.claims.list_abandoned():
        log.info(f"Taking over attempt {claim.attempt_id} of run {run_id}")
        if machine == this_machine():
            end_processes(token)
        for folder in project.scratch_dir.glob(f"{token}-*"):
            shutil.rmtree(folder, ignore_errors=True)
        ledger.claims.release(claim, Status.ABORTED, f"Run {run_id} died during this attempt.", counts=True)
