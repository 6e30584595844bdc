"""The settings of the simulation, and the base class of every package's settings."""

import re
from datetime import time
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from data.errors import DataError
from data.times import DAY_NS

AccountInput = Literal["position", "open_profit", "time_in_trade", "drawdown", "cost", "stopped"]
MOST_CONTRACTS, MOST_STEPS = 1_000_000, 100
INTRADAY_EPISODE_BARS, DAILY_EPISODE_BARS = 390, 63
FEATURE_SETTINGS = ("feature_set", "feature_groups", "drop_features", "rules")

SIZING_SETTINGS = (
    *("compounding", "micros", "correlation_strength", "cost_aversion"),
    *("max_class_share", "max_margin_share", "max_stressed_risk"),
)


class Section(BaseModel):
    """A frozen table of settings that refuses unknown keys. A field's docstring is its manual entry."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation is not bool:
            raise ValueError("this is not a true-or-false setting")
        return value


class EnvSettings(Section):
    fee_usd: float | None = Field(None, ge=0, le=1e6)
    """Fee for one contract, one side. Unset: the contract table's."""
    slippage_ticks: float | None = Field(None, ge=0, le=1e4)
    """Ticks lost on each contract filled; the least under the other models. Unset: the market's own, or 1."""
    slippage_model: Literal["fixed", "spread", "volatility"] = "fixed"
    """`spread` pays half the book's last spread, `volatility` a share of a recent bar's typical move."""
    slippage_volatility_share: float = Field(0.1, ge=0, le=10)
    """That share, under the `volatility` model."""
    margin_usd: float | None = Field(None, ge=0, le=1e9)
    """Margin for one contract. Unset: the contract table's."""
    initial_cash_usd: float = Field(100_000, gt=0, le=1e11)
    """Net worth at the start of an episode or a backtest."""
    episode_bars: int | None = Field(None, ge=1, le=100_000_000)
    """Bars after which a training episode is truncated. Unset: 390, or 63 daily bars."""
    num_envs: int = Field(2048, ge=1, le=1_000_000)
    """Training episodes that each member runs side by side."""
    action_mode: Literal["position", "order"] = "position"
    """An action names the position wanted, or orders one contract less, no change or one more."""
    max_position: int | None = Field(1, ge=1, le=MOST_CONTRACTS)
    """Most contracts of a market; each size up to it is an action. Under sizing it only caps, if set."""
    target_volatility: float | None = Field(None, gt=0)
    """Size positions for this yearly volatility of the account, as a share of its capital: 0.1 is 10%."""
    compounding: bool = False
    """Under sizing, the capital follows the net worth. Otherwise it stays the first cash."""
    interest_rate: float = Field(0, ge=-0.1, le=0.5)
    """Paid on the net worth each year, as a share: 0.04 is 4%. It is no profit, and helps no verdict."""
    correlation_strength: float = Field(0.2, ge=0, le=0.9)
    """Under sizing, how far the markets' shares of the risk follow their correlations. With 0, not at all."""
    cost_aversion: float = Field(1, ge=0, le=1000)
    """Under sizing, how many times its cost a trade must gain. With 0, positions follow every change."""
    max_class_share: float | None = Field(None, gt=0, le=1)
    """Under sizing, the most of the account's risk that one asset class may have. Unset: no limit."""
    max_margin_share: float = Field(0.75, gt=0, le=1)
    """Under sizing, the most margin in use, as a share of the capital."""
    max_stressed_risk: float = Field(4, ge=0.1, le=1000)
    """Under sizing, the most volatility if correlations turned against the positions, in targets."""
    micros: bool = False
    """Under sizing, trade a market's micro or mini where the account is too small for the full size."""
    sides: Literal["both", "long", "short"] = "both"
    """With `long` or `short`, an action for the other side means to be flat."""
    decision_bars: int = Field(1, ge=1, le=1440)
    """Bars from one decision to the next, measured in time from the session's open."""
    delay_bars: int = Field(0, ge=0, le=1000)
    """Orders fill that many bars later than at the next open, in training and everywhere after it."""
    trading_hours: tuple[time, time] | None = None
    """Hold only between these times on the market's clock, as in `["08:30", "15:00"]`. Unset: always."""
    flat_at_session_end: bool = False
    """Carry no position from one session to the next."""
    daily_loss_limit_usd: float | None = Field(None, gt=0, le=1e11)
    """At this loss on the session, get out and stay out until the next session. Unset: no limit."""
    daily_loss_check: Literal["close", "intrabar"] = "intrabar"
    """That limit acts inside the bar, as a broker's does. `close` is a program that looks at each close."""
    trailing_drawdown_usd: float | None = Field(None, gt=0, le=1e11)
    """A funded account ends when it falls this far below its peak: it closes, and trades no more."""
    trailing_drawdown_peak: Literal["end_of_day", "intrabar"] = "end_of_day"
    """That peak is the highest net worth at a session's end, or at any moment, open profit included."""
    trailing_drawdown_locks: bool = True
    """Its floor stops rising once it has reached the first cash."""
    stop_loss_ticks: int | None = Field(None, ge=0, le=10_000_000)
    """A stop, this many ticks from the open at which the trade was entered. Unset or 0: none."""
    stop_loss_volatility: float | None = Field(None, ge=0, le=1000)
    """Or this many typical moves of a bar, as known at the entry."""
    take_profit_ticks: int | None = Field(None, ge=0, le=10_000_000)
    """A target, this many ticks from that open. Unset or 0: none."""
    take_profit_volatility: float | None = Field(None, ge=0, le=1000)
    """Or this many typical moves of a bar."""
    feature_set: Literal[1, 2, 3] = 3
    """With 1, the first 42 features. With 2, all 82. With 3, also the library's rules and asset classes."""
    feature_groups: tuple[str, ...] | None = None
    """Show only these groups of built-in features, as in `["cash", "clock"]`. Unset: all."""
    drop_features: tuple[str, ...] = ()
    """Features or whole groups to leave out, by name."""
    rules: tuple[str, ...] = ()
    """Rules that are rivals, and features whatever the set, by name. `--rule` adds one."""
    account_inputs: tuple[AccountInput, ...] = Field(("position", "cost"), min_length=1)
    """What the observation shows of the account."""
    reward: Literal["profit", "drawdown", "goal"] = "profit"
    """Net profit; net profit less a penalty on new drawdown; or a payment only on reaching `goal_usd`."""
    drawdown_penalty: float = Field(0.05, ge=0, le=100)
    """Dollars of reward lost for each dollar that the drawdown deepens, under the `drawdown` reward."""
    goal_usd: float = Field(1000, ge=0.01, le=1e9)
    """The session's profit goal under the `goal` reward. Trading stops for the session on reaching it."""

    @field_validator("feature_groups", "drop_features", "rules", "account_inputs", mode="before")
    @classmethod
    def _names_may_be_one_text(cls, names: Any) -> Any:
        return names.strip("[]").replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("reward", mode="before")
    @classmethod
    def _own_rewards_are_the_learners(cls, name: Any) -> Any:
        if name not in get_args(cls.model_fields["reward"].annotation):
            raise ValueError("it should be 'profit', 'drawdown' or 'goal'; learner.reward takes your own")
        return name

    @field_validator("trading_hours", mode="before")
    @classmethod
    def _hours_are_two_clock_times(cls, hours: Any) -> Any:
        if isinstance(hours, str):
            hours = re.split(r"\s*[-,]\s*|\s+", hours.strip("[] "))
        if isinstance(hours, list | tuple):
            if not all(isinstance(hour, str | time) for hour in hours):
                raise ValueError('write two clock times, as in ["08:30", "15:00"]')
            return [f"0{hour}" if isinstance(hour, str) and hour[1:2] == ":" else hour for hour in hours]
        return hours

    @field_validator("trading_hours")
    @classmethod
    def _hours_are_a_span(cls, hours: tuple[time, time] | None) -> tuple[time, time] | None:
        if hours and (hours[0].tzinfo or hours[1].tzinfo or hours[0] == hours[1]):
            raise ValueError("give two different times, without a UTC offset")
        return hours

    @model_validator(mode="before")
    @classmethod
    def _sizing_has_no_cap_unless_given(cls, given: Any) -> Any:
        is_sized = isinstance(given, dict) and given.get("target_volatility") is not None
        return {"max_position": None} | given if is_sized else given

    @field_validator("target_volatility")
    @classmethod
    def _volatility_is_a_share(cls, share: float | None) -> float | None:
        if share and share > 1:
            raise ValueError("it is a share of at most 1, so write 10% as 0.1")
        return share

    @model_validator(mode="after")
    def _each_size_is_an_action(self) -> Self:
        if self.target_volatility is None and not (self.max_position and self.max_position <= MOST_STEPS):
            raise ValueError(f"max_position is from 1 to {MOST_STEPS}, unless target_volatility is set")
        return self

    @model_validator(mode="after")
    def _what_needs_sizing_has_it(self) -> Self:
        for name in () if self.target_volatility else SIZING_SETTINGS:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"env.{name} acts only under sizing, so set env.target_volatility too")
        return self

    @model_validator(mode="after")
    def _a_stop_has_one_unit(self) -> Self:
        for name in ("stop_loss", "take_profit"):
            if getattr(self, f"{name}_ticks") and getattr(self, f"{name}_volatility"):
                raise ValueError(f"{name}_ticks and {name}_volatility are both set, so make one of them 0")
        return self

    def watched(self, markets: int) -> Self:
        """Of the account that a strategy sees in each of so many: without what belongs to all together."""
        if markets == 1:
            return self
        if self.reward == "goal":
            raise DataError('env.reward = "goal" is for one market. Give one --symbol, or another reward.')
        if self.compounding and self.daily_loss_limit_usd:
            raise DataError(
                "env.daily_loss_limit_usd is a fixed sum, and env.compounding resizes the portfolio that it "
                "limits. Unset one of them."
            )
        alone = dict.fromkeys(("target_volatility", "daily_loss_limit_usd"))
        return self.model_copy(update=alone | {"max_position": self.position_steps, "margin_usd": 0})

    def never_barred(self) -> Self:
        """Without hours, limits or a wait between decisions."""
        unset = dict.fromkeys(("trading_hours", "daily_loss_limit_usd"))
        return self.model_copy(
            update=unset | {"flat_at_session_end": False, "reward": "profit", "decision_bars": 1}
        )

    def episode_length(self, bar_ns: int) -> int:
        return self.episode_bars or (INTRADAY_EPISODE_BARS if bar_ns < DAY_NS else DAILY_EPISODE_BARS)

    @property
    def bars_trading(self) -> bool:
        """Whether there can be bars on which no position may be held."""
        hours = self.trading_hours or self.flat_at_session_end
        return bool(hours or self.daily_loss_limit_usd or self.reward == "goal")

    @property
    def has_stops(self) -> bool:
        """Or targets."""
        stop = self.stop_loss_ticks or self.stop_loss_volatility
        return bool(stop or self.take_profit_ticks or self.take_profit_volatility)

    @property
    def exits_inside_bars(self) -> bool:
        """Whether a rule is set that makes any. The margin, which always holds, is not counted."""
        return self.has_stops or self.limit_acts_inside or self.trailing_drawdown_usd is not None

    @property
    def limit_acts_inside(self) -> bool:
        return self.daily_loss_limit_usd is not None and self.daily_loss_check == "intrabar"

    @property
    def position_steps(self) -> int:
        """The sizes on each side that actions choose from."""
        return 1 if self.target_volatility else self.max_position or 1

    @property
    def num_actions(self) -> int:
        return 3 if self.action_mode == "order" else 2 * self.position_steps + 1

    @property
    def account_features(self) -> tuple[str, ...]:
        return (*self.account_inputs, "goal_left") if self.reward == "goal" else self.account_inputs
