"""The columns that a load would write, from its source's metadata, one sample of it, or `columns`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from tidebook.config.auth import OAuth2Auth
from tidebook.config.http import Endpoint, HttpCall, HttpSource
from tidebook.config.python import PythonSource
from tidebook.config.tables import TableSource
from tidebook.connectors.receipts import DestinationState
from tidebook.connectors.registry import open_source
from tidebook.dryrun.report import DryJob, Unknown
from tidebook.dryrun.sampling import SAMPLE_ROWS, first_rows, format_request
from tidebook.dryrun.scratch import Shadow, Shadows
from tidebook.engines.opening import open_reader
from tidebook.engines.session import Session
from tidebook.errors import Failure
from tidebook.http.redaction import redact
from tidebook.http.requester import open_requester
from tidebook.rows.batches import Origin, text_batch, typed_batch
from tidebook.rows.staging import stage
from tidebook.sources.http.sample import first_page, shown_request
from tidebook.sources.table.source import column_of
from tidebook.sql.statements import only_query
from tidebook.task import Task


def load_columns(task: Task, shadows: Shadows, shown: DryJob) -> pa.Schema:
    job, origin = task.job, Origin(f"the dry run of {task.job.name}")
    try:
        batches = [batch for batch in _sample(task, shadows, shown) if batch.num_rows]
        if not batches:
            raise Unknown("The source has no rows to take its columns from.")
    except Unknown as reason:
        declared = [name for name in job.columns if name not in job.derive]
        if not declared:
            raise
        shown.unknown.append(f"{reason} Only those under `columns` are known.")
        batches = [text_batch(declared, [pa.nulls(1, pa.string())] * len(declared), origin)]
        task = replace(task, job=job.replace(flatten=False))
    # No row is turned away, since one that is would leave its columns untyped.
    staged = stage(replace(task, job=task.job.replace(encrypt=(), to=None, rules=_always(task))), batches, None)
    sealed = {name.lower() for name in job.encrypt}
    return pa.schema(one.with_type(pa.string()) if one.name.lower() in sealed else one for one in staged.schema)


def _always(task: Task) -> dict[str, object]:
    return {name: type(rule)(f"({rule.source}\n) or true") for name, rule in task.job.rules.items()}


def _sample(task: Task, shadows: Shadows, shown: DryJob) -> Iterable[pa.RecordBatch]:
    source = task.job.from_
    if isinstance(source, PythonSource):
        shown.commands.append(str(source.python))
        raise Unknown("The function was not called, as it may have effects.")
    if isinstance(source, TableSource):
        columns = query_columns(task, source, shadows, shown)
        for setting in ("watermark", "time_column"):
            if name := getattr(source, setting):
                column_of(columns, setting, name)
        nulls = pa.record_batch([pa.nulls(1, kind) for kind in columns.types], names=columns.names)
        return [typed_batch(nulls, Origin(task.job.name))]
    try:
        if isinstance(source, HttpSource):
            return _first_page(task, source, shown)
        return list(first_rows(open_source(task, task.job).read(task, DestinationState(())), SAMPLE_ROWS))
    except Failure as error:
        if shadows.unseen_jobs:  # An earlier job may be what brings the files.
            raise Unknown(f"The source gave no sample. {error}") from error
        shown.warnings.append(str(error))
        raise Unknown("The source gave no sample.") from error


def query_columns(task: Task, source: TableSource, shadows: Shadows, shown: DryJob, select: str = "*") -> pa.Schema:
    if shadow := shadows.of(task, source.connection, only_to_read=True):
        return _described(task, source, shadow.database, shadow, shown, select)
    with open_reader(task, source.connection) as session:
        return _described(task, source, session, None, shown, select)


def _described(
    task: Task, source: TableSource, session: Session, shadow: Shadow | None, shown: DryJob, select: str
) -> pa.Schema:
    if source.sql:
        query = only_query(source.sql.render(task.scope, session.dialect), session.dialect)
        shown.commands.append(query)
        relation = f"({query}\n) q"
    else:
        assert source.table
        relation = session.table_sql(source.table.render(task.scope))  # A rule may call the table by its name.
    query = f"select {select} from {relation} where 1 = 0"
    if shadow:
        shadow.check_known(query)
    return session.read(shadow.redirect(query) if shadow else query).read_all().schema


def _first_page(task: Task, source: HttpSource, shown: DryJob) -> list[pa.RecordBatch]:
    start = len(shown.commands)
    shown.commands += requests_of(task, source)
    auths = (source.auth, source.connection and task.connection(source.connection).auth)
    if any(isinstance(auth, OAuth2Auth) for auth in auths):
        raise Unknown("Nothing was sent, since asking for an OAuth2 token may retire the one in use.")
    for call in (*source.before, source):
        if call.verb not in ("GET", "HEAD") or call.repeatable is False:
            raise Unknown(f"Nothing was sent, since the {call.verb} request may have effects.")
    sample = first_page(task, source, send=False)
    shown.commands[start + len(source.before) :] = [format_request(sample.request)]
    if records := sample.suggestions.get("records"):
        shown.warnings.append(f"The rows seem to be under `{records}`. Add `records: {records}` under `from`.")
    return sample.batches


def requests_of(task: Task, config: Endpoint) -> Iterator[str]:
    """They are built and never signed or sent. One that depends on a reply or a row is shown as it is written."""
    calls: tuple[HttpCall, ...] = (*config.before, config)
    for call in calls:
        try:
            with open_requester(task, config) as requester:
                yield format_request(shown_request(requester.build_request(call), task.scope.secrets))
        except Failure:
            yield f"{call.verb} {redact(call.url.source, task.scope.secrets)}"
