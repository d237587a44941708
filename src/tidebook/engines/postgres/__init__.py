"""PostgreSQL, through psycopg, and through ADBC for large reads."""
