"""What `backtest --out` writes."""

FORMAT = 1  # of backtest.json
FILES = ("backtest.json", "report.html", "trades.csv", "equity.csv", "fills.csv")
