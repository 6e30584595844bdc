"""A run's steps: the request, its folds and plan, the search, the winner and the summary."""
