"""What a job cannot do on Spark, found before anything runs."""

from tidebook.config.job import Job
from tidebook.engines.spark.choice import chosen_format, spark_of, spark_table
from tidebook.errors import Failure
from tidebook.task import Site


def check_supported(site: Site, job: Job, *, shares_session: bool) -> None:
    if (job.sql or job.component) and spark_of(site, job.connection):
        chosen_format(site)
        if shares_session:
            raise Failure("Spark's tables cannot be passed on in a session. Run it without --session.")
    if table := spark_table(site, job):
        chosen_format(site)
        if table.write_mode == "history":
            raise Failure("Spark's tables have no `mode: history`. Use `merge`, or a table in another connection.")
        if getattr(job.from_, "watermark", None) and not table.key:
            raise Failure("On Spark, a `watermark` needs a `key` under `to`. Add one, or use `time_column`.")
