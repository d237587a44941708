"""Exporting jobs as one stored procedure.

A component is interpreted at export, with its settings as constants, and the statements that it would run are written
to a script. A value that depends on data or on an argument is deferred: a marker stands in for it, and becomes a
variable of the procedure.
"""
