"""Logic programs, induced from facts and examples."""
