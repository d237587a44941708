"""MySQL and MariaDB."""

from tidebook.engines.engine import Engine


class MySQLEngine(Engine):
    name = "MySQL"
    scheme = dialect = extra = "mysql"
    pool = "tidebook.engines.mysql.pool:MySQLPool"
    default_port = 3306
    default_schema = None
    runs_models_in_place = tracks_changes = True
