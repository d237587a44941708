"""`Project.board`: how jobs, groups and batches stand."""

from tidebook.api.overview import JobDetail, Overview, job_detail, overview_of
from tidebook.dryrun.output_schemas import Output, outputs_of
from tidebook.invocation.arguments import check_known
from tidebook.invocation.context import Caller
from tidebook.reports.batches import batch_statuses
from tidebook.reports.flows import BatchTable, FlowSummary, GroupGraph, batch_table, flow_summaries, group_graph
from tidebook.reports.parameters import Prompt, kept_params, prompts_of
from tidebook.runner.bound_job import BoundJob
from tidebook.runner.flows.batch import BatchNode
from tidebook.runner.selection import Selection


class Board:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def overview(self) -> Overview:
        with self._caller.runtime() as runtime:
            return overview_of(runtime, Selection(runtime, (), self._caller.options()).distinct_jobs())

    def job(self, name: str, *, until: str | None = None, key: str | None = None, keys_from: int = 0) -> JobDetail:
        """Its calendar has the four months up to the date `until`, for one key such as `region=eu` or for all."""
        check_known("job", name, self._caller.config.jobs)
        with self._caller.runtime() as runtime:
            selection = Selection(runtime, (), self._caller.options())
            listed = (bound for bound in selection.distinct_jobs() if bound.job.name == name)
            bound = next(listed, None) or BoundJob(runtime, runtime.project.jobs[name], selection.options)
            return job_detail(bound, until, key, keys_from)

    def flows(self) -> list[FlowSummary]:
        """Every group and batch, with its latest run."""
        with self._caller.runtime() as runtime:
            return flow_summaries(runtime)

    def group(self, name: str) -> GroupGraph:
        check_known("group", name, self._caller.config.groups)
        with self._caller.runtime() as runtime:
            return group_graph(runtime, name)

    def outputs(self, group: str) -> list[Output]:
        """The schema of each table that a group writes. This opens their databases."""
        check_known("group", group, self._caller.config.groups)
        with self._caller.runtime() as runtime:
            return outputs_of(Selection(runtime, [group], self._caller.options()).bound_jobs())

    def batch(self, name: str, *, dates_from: int = 0) -> list[BatchTable]:
        """Dates by stages, for each context that the batch has been run in."""
        check_known("batch", name, self._caller.config.batches)
        with self._caller.runtime() as runtime:
            statuses = batch_statuses(BatchNode(runtime, name, self._caller.options()))
        return [batch_table(status, dates_from) for status in statuses]

    def kept_params(self, job: str) -> set[str]:
        """The parameters for which a backfill of this job has earlier values to go by."""
        with self._caller.runtime() as runtime:
            return kept_params(BoundJob(runtime, runtime.project.job(job), self._caller.options()))

    def prompts(self, name: str) -> list[Prompt]:
        """The context columns and parameters that a run of this job, group or batch takes."""
        with self._caller.runtime() as runtime:
            return prompts_of(runtime.project, Selection(runtime, [name], self._caller.options()).bound_jobs())
