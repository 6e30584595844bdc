"""The league table: the agent beside every rule, ridge and LightGBM. docs/league.md has the method."""
