"""Settings as releases 0.1.0 and 0.2.0 stored them, by their dotted names."""

from typing import Any

Values = dict[str, Any]

# The settings that 0.1.0 lacked, with the values that say what it did.
AGENT_OF_0_1_0: Values = {
    "env.target_volatility": None,
    "env.sides": "both",
    "env.decision_clock": "count",
    "env.daily_loss_check": "close",
    "env.trailing_drawdown_usd": None,
    "env.trailing_drawdown_peak": "end_of_day",
    "env.trailing_drawdown_locks": True,
    "env.stop_loss_ticks": None,
    "env.stop_loss_volatility": None,
    "env.take_profit_ticks": None,
    "env.take_profit_volatility": None,
    "env.feature_set": 1,
    "env.feature_groups": None,
    "env.drop_features": [],
    "env.account_inputs": ["position", "open_profit", "time_in_trade", "drawdown"],
    "network.kind": "mlp",
    "learner.kind": "classic",
    "train.keep": "best",
}
# A live account of 0.2.0 stored only the settings that differed from these.
ENV_OF_0_2_0: Values = {name: value for name, value in AGENT_OF_0_1_0.items() if name.startswith("env.")} | {
    "env.decision_clock": "session",
    "env.fee_usd": None,
    "env.slippage_ticks": 1,
    "env.slippage_model": "fixed",
    "env.slippage_volatility_share": 0.1,
    "env.margin_usd": None,
    "env.initial_cash_usd": 100_000,
    "env.action_mode": "position",
    "env.max_position": 1,
    "env.decision_bars": 1,
    "env.delay_bars": 0,
    "env.trading_hours": None,
    "env.flat_at_session_end": False,
    "env.daily_loss_limit_usd": None,
    "env.reward": "profit",
    "env.drawdown_penalty": 0.05,
    "env.goal_usd": 1000,
    "env.compounding": False,
    "env.interest_rate": 0,
    "env.correlation_strength": 0.2,
    "env.cost_aversion": 1,
    "env.max_class_share": None,
    "env.max_margin_share": 0.75,
    "env.max_stressed_risk": 4,
    "env.micros": False,
}
_UNUSED_BY_CLASSIC: Values = {"learner.risk_price": 1.5, "learner.doubt": 0.3}


def upgraded_settings(stored: Values) -> tuple[Values, list[str]]:
    """Those of 0.2.0 as today's, and what the user must be told."""
    values, notes = dict(stored), []
    clock, bars = values.pop("env.decision_clock", "session"), values.get("env.decision_bars", 1)
    if clock == "count" and bars != 1:
        notes.append(
            f"It was trained to decide every {bars} bars from wherever trading starts. It now decides every "
            f"{bars} bars from the session's open, so its trades may differ from those that it stored."
        )
    has_limit = any(value for name, value in values.items() if "daily_loss_limit_usd" in name)
    if values.get("env.daily_loss_check") == "close" and not has_limit:
        values["env.daily_loss_check"] = "intrabar"  # it said nothing then, and must not weaken a later limit
    if values.get("learner.kind") == "forecast" and "learner.weight_decay" in values:
        values["learner.weight_decay"] = 0.0  # it stored the classic learner's, and used none
    if values.get("learner.kind") == "classic":  # it stored the forecast learner's defaults, and used none
        values = {name: value for name, value in values.items() if _UNUSED_BY_CLASSIC.get(name, ()) != value}
    return values, notes


def with_its_networks(stored: Values) -> Values:
    """For what has weights. A forecast learner's had no spread head and no forecaster."""
    linear = {"network.forecaster": "none", "network.spread_hidden": 0}
    return stored | linear if stored.get("learner.kind") == "forecast" else stored


def upgraded_tables(tables: Values, beneath: Values) -> tuple[Values, list[str]]:
    """Likewise for a table of each section. The values `beneath` stand for those that it lacks."""
    upgraded = {name: value for name, value in tables.items() if not isinstance(value, dict)}
    sections = (name for name in tables if name not in upgraded)
    stored = {f"{section}.{key}": value for section in sections for key, value in tables[section].items()}
    values, notes = upgraded_settings(with_its_networks(beneath | stored))
    for name, value in values.items():
        section, key = name.split(".")
        upgraded.setdefault(section, {})[key] = value
    return upgraded, notes


def upgraded_settings_file(values: Values, found: int, is_classic: bool) -> tuple[Values, list[str]]:
    """A file of format 1 for the classic learner, such as a best.toml of 0.1.0, has that release's inputs."""
    if found == 1 and is_classic:
        kept = ("learner.kind", "env.feature_set", "env.account_inputs", "env.decision_clock")
        values = {name: AGENT_OF_0_1_0[name] for name in kept} | values
    return upgraded_settings(values)
