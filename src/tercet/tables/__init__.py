"""Tables: reading and writing them, their schema, and turning columns into a design matrix."""
