"""Fetching data from Databento."""
