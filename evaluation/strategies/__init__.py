"""What to hold, and how strongly: the agent, the baselines and the rivals."""
