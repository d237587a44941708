"""The `warehouse` of a job whose compute is Spark: a folder of Parquet or ORC files for each table."""
