"""The learner for faint edges. docs/agent.md gives the method, and what each part adds."""
