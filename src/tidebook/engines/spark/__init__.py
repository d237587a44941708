"""The `warehouse` of a job whose compute is Spark: a folder of Parquet or ORC files for each table."""

from tidebook.engines.engine import Engine


class SparkEngine(Engine):
    """The warehouse's engine under a Spark compute. No URL selects it."""

    name = scheme = "Spark"
    pool = "tidebook.engines.spark.database:SparkPool"
    table_destination = "tidebook.destinations.spark.destination:SparkWriter"
    modes = ("replace", "merge", "append", "overwrite")
    runs_models_in_place = True

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
