"""A run's settings: their schema, their dotted names, where values come from, and the search space."""
