"""The health check and the Prometheus metrics."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from tidebook.web.dependencies import CurrentProject

router = APIRouter()


@router.get("/healthz")
def health() -> dict[str, str]:
    """Report that the server is up. This needs no token, and reveals nothing about the project."""
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request, project: CurrentProject) -> str:
    """The state of jobs and runs, in the text format of Prometheus."""
    overview = project.board.overview()
    whole = {"environment": overview.environment}
    # `name`, because Prometheus sets the label `job` itself.
    jobs = [({**whole, "name": job.name}, job) for job in overview.jobs]
    units = (({**labels, "state": state}, n) for labels, job in jobs for state, n in job.units.items())
    successes = ((labels, datetime.fromisoformat(at).timestamp()) for labels, job in jobs if (at := job.last_success))
    failed = ((labels, job.state == "failed") for labels, job in jobs)
    late = ((labels, bool(job.late)) for labels, job in jobs)
    is_broken = bool(request.app.state.reloading.problems)
    lines = (
        *_gauge("job_units", "A job's units by state.", units),
        *_gauge("job_failed", "1 if a unit has failed or the job cannot run.", failed),
        *_gauge("job_late", "1 if the job should have run and has not.", late),
        *_gauge("job_last_success_timestamp_seconds", "When a unit last succeeded.", successes),
        *_gauge("runs_running", "Runs that are under way.", [(whole, len(overview.running))]),
        *_gauge("config_broken", "1 while the last good config is in use.", [(whole, is_broken)]),
    )
    return "".join(f"{line}\n" for line in lines)


def _gauge(name: str, meaning: str, samples: Iterable[tuple[Mapping[str, str], float]]) -> Iterator[str]:
    """Format one gauge. Labels need no escaping, since they hold only names and states."""
    yield f"# HELP tidebook_{name} {meaning}"
    yield f"# TYPE tidebook_{name} gauge"
    for labels, value in samples:
        listed = ",".join(f'{label}="{text}"' for label, text in labels.items())
        yield f"tidebook_{name}{{{listed}}} {int(value) if isinstance(value, bool) else value}"
