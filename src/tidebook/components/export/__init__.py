"""Jobs as one stored procedure.

A component is interpreted at export, with its settings as constants, and the statements that it would run are written
down. What depends on data or on an argument is left to the procedure, and stands meanwhile as a marker.
"""
