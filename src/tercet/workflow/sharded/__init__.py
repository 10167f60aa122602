"""The workflow for a table that stays in shards. Only sums and bounded samples travel."""
