"""SQL components: procedures in BigQuery's dialect, interpreted here and run on another database."""
