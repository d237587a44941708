"""The forms that start and stop runs. Values are sent in POST bodies, because a parameter may be a secret."""

from collections import Counter
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from tidebook.api import Project, runs
from tidebook.errors import Failure, UsageError
from tidebook.reports.parameters import Prompt
from tidebook.web.dependencies import CurrentProject, Id, parse_pairs
from tidebook.web.render import link, other_environment, render

router = APIRouter()

_UNITS_LISTED = 100
_FLAGS = ("full", "partial", "resume", "current_params")


async def _fields(request: Request) -> dict[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


Fields = Annotated[dict[str, str], Depends(_fields)]


@router.get("/run")
def show_form(request: Request, project: CurrentProject) -> Response:
    """Show the form for a new run. A link may fill it in, but only a POST plans or starts anything."""
    return _render_form(request, project, dict(request.query_params))


@router.post("/run")
def submit_form(request: Request, project: CurrentProject, fields: Fields) -> Response:
    """Show the plan for the submitted form, or start the run."""
    request.state.project = project = project.using(environment=fields.get("environment"))
    try:
        if fields.get("start") and "prefilled" in fields:
            fields = _without_kept_params(project, fields)
        call = _read_request(project, fields)
        if fields.get("do") == "start":
            return _redirect_to_run(request, project, project.runs.start(call))
        plan = project.runs.plan(call)
    except (UsageError, Failure) as error:
        return _render_form(request, project, fields, error=str(error))
    reasons = Counter(unit.reason for unit in plan)
    return _render_form(
        request, project, fields, plan={"units": plan[:_UNITS_LISTED], "count": len(plan), "reasons": reasons}
    )


@router.post("/runs/{run_id}/retry")
def retry(request: Request, project: CurrentProject, run_id: Id) -> Response:
    return _redirect_to_run(request, project, project.runs.retry(run_id))


@router.post("/runs/{run_id}/stop")
def stop(request: Request, project: CurrentProject, run_id: Id, force: bool = False) -> Response:
    project.stop(run_id, force=force)
    return _redirect_to_run(request, project, run_id)


def _without_kept_params(project: Project, fields: dict[str, str]) -> dict[str, str]:
    """Drop the prefilled parameters that a backfill should take from each unit's earlier run instead."""
    call = _read_request(project, fields)
    kept = {f"param.{name}" for name in project.using(params=call.params).board.kept_params(call.name)}
    return {name: value for name, value in fields.items() if name not in kept}


def _read_request(project: Project, fields: dict[str, str]) -> runs.Request:
    """Turn the form's fields into a request.

    An empty field gives no value. An empty string can be given among the further parameters, as `name=`.
    """

    def with_prefix(prefix: str) -> dict[str, str]:
        return {name.removeprefix(prefix): value for name, value in fields.items() if name.startswith(prefix) and value}

    name, keys = fields.get("name", ""), with_prefix("key.")
    params = with_prefix("param.") | parse_pairs(fields.get("more", "").splitlines())
    # A key can come from `for_each`, which narrows the run, or from a parameter, which the run must be given.
    parameters = {*project.config.context}
    if job := project.config.jobs.get(name):
        parameters = {*parameters, *job.params} - {*job.for_each}
    for chosen in keys.keys() & parameters:
        params[chosen] = keys.pop(chosen)
    date, start, end = (fields.get(one, "").strip() or None for one in ("date", "start", "end"))
    flags: dict[str, Any] = {flag: flag in fields for flag in _FLAGS}
    return runs.Request(name, params, date, start=start, end=end, keys=keys, **flags)


def _render_form(
    request: Request, project: Project, fields: dict[str, str], error: str = "", plan: object = None
) -> Response:
    name = fields.get("name") or next(iter(project.config.names), "")
    prompts = project.board.prompts(name) if name else []
    # What a job's page passes on needs a field even if the job does not declare it, or the next step would drop it.
    passed = {field.removeprefix("param.") for field in fields if field.startswith("param.")}
    prompts += [Prompt(extra, False, []) for extra in sorted(passed - {prompt.name for prompt in prompts})]
    status = 400 if error else 200
    return render(request, "start", status, name=name, fields=fields, prompts=prompts, error=error, plan=plan)


def _redirect_to_run(request: Request, project: Project, run_id: int) -> Response:
    return RedirectResponse(link(other_environment(request, project.environment), "runs", run_id), 303)
