"""Exact search for the stored rows nearest to a query."""
