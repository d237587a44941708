"""Drops and recreates the views on a table, since PostgreSQL will not change a column that a view uses."""

from collections.abc import Iterator
from contextlib import contextmanager

from tidebook.config.tables import TableName
from tidebook.engines.database import Database
from tidebook.errors import Failure

_VIEWS = """
with recursive above(oid, depth) as (
    select {table}::regclass::oid, 0
    union
    select r.ev_class, depth + 1
    from above
    join pg_depend d on d.refobjid = above.oid and d.classid = 'pg_rewrite'::regclass
    join pg_rewrite r on r.oid = d.objid and r.ev_class <> above.oid
)
select c.oid::regclass::text, array[
    format('create view %s %s as %s', c.oid::regclass, 'with (' || array_to_string(reloptions, ', ') || ')',
        pg_get_viewdef(c.oid)),
    format('comment on view %s is %L', c.oid::regclass, obj_description(c.oid, 'pg_class'))
] || array(
    select format('grant %s %s on %s to %s %s', privilege_type, columns, c.oid::regclass,
        case grantee when 0 then 'public' else grantee::regrole::text end,
        case when is_grantable then 'with grant option' end)
    from (
        select null, relacl union all select format('(%I)', attname), attacl from pg_attribute where attrelid = c.oid
    ) lists(columns, acl), aclexplode(acl)
) || format('alter view %s owner to %s', c.oid::regclass, relowner::regrole)
from (select oid, max(depth) as depth from above where depth > 0 group by oid) found
join pg_class c using (oid)
where relkind = 'v' and not relhastriggers
order by depth
"""


@contextmanager
def recreating_views(database: Database, table: TableName) -> Iterator[None]:
    """Drop the views on a table for the duration of the block, and recreate them with their owners and grants.

    Materialized views and views with triggers are left for the user.
    """
    views = database.fetch(_VIEWS.format(table=database.literal(database.table_sql(table))))
    for name, _ in reversed(views):
        database.execute(f"drop view {name}")
    yield
    for name, statements in views:
        try:
            database.execute(";\n".join(statements))
        except Failure as error:
            raise type(error)(
                f"The view {name} does not fit the new columns of {table}, so nothing was changed. "
                f"Change or drop the view. {error}"
            ) from error
