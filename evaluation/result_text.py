"""A result as the terminal prints it."""

from collections.abc import Iterator, Mapping
from typing import Any

from data.report import listed
from evaluation.diagnostics.reasons import reasons
from evaluation.wording import (
    baseline_title,
    dollars,
    exits_line,
    part_years,
    return_line,
    roll_gaps_line,
    trade_dates,
    traded_on_line,
    whole_dollars,
)


def portfolio_lines(result: Mapping[str, Any]) -> Iterator[str]:
    """Of its years, its asset classes and its last positions, where there are several to tell apart."""
    parts_of_years = part_years(result)
    if (
        len(years := {name: year for name, year in result["by_year"].items() if name not in parts_of_years})
        > 1
    ):
        gainers = sum(year["net_pnl_usd"] > 0 for year in years.values())
        worst, *_, best = sorted(years, key=lambda year: years[year]["total_return"])
        yield (
            f"Years: {gainers} of {len(years)} whole years made a profit. "
            f"{'With interest, the' if result['interest_usd'] else 'The'} best, {best}, returned "
            f"{years[best]['total_return']:z.1%}, and the worst, {worst}, "
            f"{years[worst]['total_return']:z.1%}."
        )
    if len(classes := result["by_class"]) > 1:
        parts = (
            f"{name} {whole_dollars(part['net_pnl_usd'])} ({part['risk_share'] or 0:z.0%})"
            for name, part in sorted(classes.items(), key=lambda pair: -(pair[1]["risk_share"] or 0))
        )
        yield f"Classes, with their shares of the risk: {listed(parts, 8)}."
    if len(result["by_market"]) > 1:
        held = [f"{position['contracts']:+,} {position['symbol']}" for position in result["held_at_end"]]
        yield f"Held at the end: {listed(held, 8) or 'nothing'}."


def result_lines(result: Mapping[str, Any], title: str = "Holdout") -> list[str]:
    """`result` is summary.json's `holdout`, or a backtest's equal of it."""
    is_sized = bool(result["target_volatility"])
    baselines = (
        f"{baseline_title(name, result)} {dollars(baseline['net_pnl_usd'])}"
        + (f" (Sharpe {baseline['sharpe']:z.2f})" if is_sized and name != "flat" else "")
        + (f" (ended {baseline['ended_on']})" if baseline.get("ended_on") else "")
        for name, baseline in result["baselines"].items()
    )
    ended, traded_on = result["account_ended"], result.get("traded_on")  # in 0.2.0 no account stopped
    lines = [
        f"{title}, {trade_dates(result)}: "
        + (
            f"THE ACCOUNT ENDED on {ended['date']}{': ' if traded_on else '. Traded on regardless: '}"
            if ended
            else ""
        )
        + f"net {dollars(result['net_pnl_usd'])} in "
        f"{result['trades']:,} trades, Sharpe {result['sharpe']:z.2f}, "
        f"largest drawdown {dollars(result['max_drawdown_usd'])}{' at closes' if ended else ''}",
        f"Baselines: {'; '.join(baselines)}",
    ]
    if result.get("compounding"):
        lines[0] += f", deepest fall {result['max_drawdown_share']:.1%}"
    if result["target_volatility"] and result["volatility"]:
        lines[0] += f", yearly volatility {result['volatility']:.1%}"
    if (worst := result["worst_day"]) and result["trades"]:
        lines[0] += f", worst day {dollars(worst['net_pnl_usd'])} ({worst['date']})"
    if traded_on:
        lines.append(traded_on_line(traded_on))
    if result.get("by_year"):  # an earlier release did not measure these
        lines += [return_line(result), *(portfolio_lines(result) if result["trades"] else ())]
    if result["exits"]:
        lines.append(exits_line(result["exits"]))
    if gaps := result["roll_gaps"]:
        lines.append(roll_gaps_line(gaps))
    if rest := result["without_best_market"]:
        gainers = sum(metrics["net_pnl_usd"] > 0 for metrics in result["by_market"].values())
        lines.append(
            f"Markets: {gainers:,} of {len(result['by_market']):,} made a profit. Without the best, "
            f"{rest['symbol']}: net {dollars(rest['net_pnl_usd'])}, Sharpe {rest['sharpe']:z.2f}."
        )
    if best := result["best_possible"]:
        lines.append(
            f"Best possible, knowing the planted edge: net {dollars(best['net_pnl_usd'])}, "
            f"Sharpe {best['sharpe']:z.2f}"
        )
    if seeds := result.get("seeds"):
        profits, sharpes = ([seed[name] for seed in seeds] for name in ("net_pnl_usd", "sharpe"))
        lines.append(
            f"Its {len(seeds)} seeds alone: net {dollars(min(profits))} to {dollars(max(profits))}, "
            f"Sharpe {min(sharpes):z.2f} to {max(sharpes):z.2f}"
        )
    if beliefs := result.get("beliefs"):
        words = beliefs["words"]
        lines.append(f"Beliefs: {words['relies_on']} {words['found']} {words.get('terms', '')}".rstrip())
        lines += [f"Added: {words['added']}"] if words["added"] else []
    if result.get("importance"):
        lines.append(f"Inputs: {reasons(result['importance'], result.get('docstrings', {}))}")
    if result.get("rule_meaning"):
        lines.append(f"The rule: {result['rule_meaning']}")
    if result.get("hindsight"):
        lines.append(result["hindsight"])
    return [*lines, f"Verdict: {result['verdict'] or 'none'}. {result['reason']}", *result["notices"]]
