"""Bars as they close, for paper trading: from standard input, or from Databento's live gateway."""
