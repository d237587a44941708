"""Reading SQL without running it: tokens, statements, and the tables and columns that it refers to."""
