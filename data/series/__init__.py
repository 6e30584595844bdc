"""From rows of many files and contracts to one clean front-month series, and doubts about it."""
