"""Rolls in a series that joins contracts and does not name them. docs/rolls.md gives the method."""
