"""Other series as inputs, joined to the bars by when each value became known."""
