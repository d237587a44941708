"""Detects tables whose rows are all hidden by row-level security. That raises no error, so they would look empty."""

from typing import Any

import psycopg

from tidebook.engines.postgres.transactions import Direct
from tidebook.errors import Failure

_PLANNED = ("select", "with", "table", "values", "insert", "update", "delete", "merge", "create")

# Planning a statement locks each table that it uses, also through views and inlined functions.
_SECURED_TABLES = """
with used as (
    select relation, bool_and(mode = 'AccessShareLock') as is_read
    from pg_locks where pid = pg_backend_pid() and locktype = 'relation' group by relation
)
select c.oid::regclass::text, current_user::text, is_read and has_any_column_privilege(c.oid, 'select'),
    relkind = 'r' and pg_relation_size(c.oid) = 0,
    coalesce(bool_or(polpermissive), false),
    coalesce(bool_or(polpermissive and passes_all) and bool_and(polpermissive or passes_all), false)
from used
join pg_class c on c.oid = relation
left join lateral (
    select polpermissive, pg_get_expr(polqual, polrelid) = 'true' as passes_all
    from pg_policy
    where polrelid = c.oid and (polcmd in ('r', '*') or not is_read)
    and exists (select from unnest(polroles) role where role = 0 or pg_has_role(role, 'usage'))
) policies on true
where row_security_active(c.oid)
and not exists (select from pg_inherits join used on relation = inhparent where inhrelid = c.oid)
group by c.oid, is_read
order by 1
"""
_IS_CHOSEN = "select source <> 'default' from pg_settings where name = 'row_security'"


def check_rows_visible(transactions: Direct, sql: str, verb: str, label: str) -> None:
    """Raises Failure if the statement uses a table of which the user may see nothing."""
    if verb not in _PLANNED or not _is_filtered(transactions, sql):
        return
    connection = transactions.connection
    with transactions.trial():
        if _plan(connection, sql).error_message or connection.execute(_IS_CHOSEN).fetchall()[0][0]:
            return
        for table, user, is_read, is_empty, has_policy, shows_all in connection.execute(_SECURED_TABLES).fetchall():
            start = f"Row security hides every row of {table} in {label} from user {user}"
            if not has_policy:
                raise Failure(
                    f"{start}: the table has no policy for that user. Add one, as in `create policy read_all on "
                    f"{table} for select to {user} using (true)`, or connect as a user with BYPASSRLS."
                )
            if is_read and not (is_empty or shows_all or _has_rows(connection, table)):
                raise Failure(
                    f"{start}: its policies let none through. Change them, or connect as a user with BYPASSRLS. "
                    f"If no rows is the right answer, say so with `alter role {user} set row_security = on`."
                )


def _is_filtered(transactions: Direct, sql: str) -> bool:
    """Whether row security applies to the statement.

    Only the server knows whose rights apply behind a view. With the setting off, it refuses what it would filter.
    """
    with transactions.trial():
        transactions.connection.execute("set local row_security = off")
        result = _plan(transactions.connection, sql)
        return result.error_field(psycopg.pq.DiagnosticField.SOURCE_FUNCTION) == b"check_enable_rls"


def _plan(connection: psycopg.Connection[Any], sql: str) -> psycopg.pq.abc.PGresult:
    """Plan a statement without running it. The extended protocol takes one statement only, so no second one can run."""
    return connection.pgconn.exec_params(f"explain (costs off) {sql}".encode(), None)


def _has_rows(connection: psycopg.Connection[Any], table: str) -> bool:
    return bool(connection.execute(f"select 1 from {table} limit 1".encode()).fetchall())
