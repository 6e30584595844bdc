"""Which features and rules are worth a run, judged on the dates before a run's holdout."""
