"""The learner for faint edges. docs/agent.md gives the method, and docs/edges.md what each part adds."""
