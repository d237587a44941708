"""Reading SQL text: its statements, and the tables and columns that it refers to."""
