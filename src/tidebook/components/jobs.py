"""From a job's `component` and `with` to a call."""

from typing import Any

from tidebook.components.calling import ComponentCall
from tidebook.components.component import Component
from tidebook.config.components import metadata_of, output_name
from tidebook.config.job import Job
from tidebook.config.tables import TableName
from tidebook.connectors.context import ConnectorContext
from tidebook.planning.units import Unit
from tidebook.templates import Sql, Text, render_json


def call_of(
    context: ConnectorContext, job: Job, unit: Unit, *, single_names: bool = False, dry: bool = False
) -> ComponentCall:
    metadata = metadata_of(job)
    component = context.resources.get(("component", metadata.folder), lambda: Component.read(metadata))
    code = {one.name for one in metadata.inputs if one.type == "StringSql"}
    given: dict[str, Any] = {
        # A parameter is a value even inside an input that is code.
        name: Sql(value.source).render(context.scope, "bigquery")
        if name in code and isinstance(value, Text)
        else render_json(value, context.scope)
        for name, value in job.with_.items()
    }
    outputs = {name: TableName.parse(output_name(job, name, unit.id, context.scope)) for name in metadata.outputs}
    return ComponentCall(
        component=component,
        given=given,
        outputs=outputs,
        secrets=context.scope.secrets,
        single_names=single_names,
        dry=dry,
    )
