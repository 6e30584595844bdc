"""Why an agent did what it did, what is doubtful about it, and what to try next."""
