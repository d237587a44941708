"""What a job cannot do on Spark, found before anything runs."""

from tidebook.config.job import Job
from tidebook.connectors.context import ConnectorContext
from tidebook.engines.spark.choice import chosen_format, spark_of, spark_table
from tidebook.errors import Failure


def check_supported(context: ConnectorContext, job: Job, *, shares_session: bool) -> None:
    if (job.sql or job.component) and spark_of(context, job.connection):
        chosen_format(context)
        if shares_session:
            raise Failure("Spark's tables cannot be passed on in a session. Run it without --session.")
    if table := spark_table(context, job):
        chosen_format(context)
        if table.write_mode == "history":
            raise Failure("Spark's tables have no `mode: history`. Use `merge`, or a table in another connection.")
        if job.is_incremental and not table.key:
            raise Failure("On Spark, a `watermark` needs a `key` under `to`. Add one, or use `time_column`.")
