"""What the user sees while a run goes on, and how the user stops it."""
