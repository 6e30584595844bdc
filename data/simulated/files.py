"""The simulated market as real DBN files."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import databento_dbn as dbn
import numpy as np
import zstandard
from numpy.typing import NDArray

from data.bars import Bars
from data.errors import DataError
from data.readers.dbn import SIMULATED_DATASET, Records, record_type
from data.rolling import starts_of_runs
from data.simulated.market import (
    CONTRACT,
    CONTRACT_GAP_TICKS,
    NOISE_TICKS,
    TICK,
    Simulation,
    contract_name,
    simulated_bars,
)
from data.times import DAY_NS, SESSION_MINUTES, iso
from ops.files import written_atomically

MAX_BOOK_UPDATES = 100_000

_CHUNK_RECORDS = 50_000
_FIRST_OUTRIGHT_ID = 1000
_FIRST_SPREAD_ID = 5000
_PRICES = ("open", "high", "low", "close")


def write_dbn(simulation: Simulation, path: Path) -> None:
    write_bars(simulated_bars(simulation), path, SESSION_MINUTES)


def write_bars(bars: Bars, path: Path, session_bars: int, first_contract: int = 0) -> None:
    """Writes ohlcv-1m as Databento would for ES.FUT: two contracts and their spread around each roll."""
    contract = first_contract + np.cumsum(bars.rolled, dtype=np.int64)
    front = _blank("ohlcv-1m", len(bars))
    front["instrument_id"] = _FIRST_OUTRIGHT_ID + contract
    front["ts_event"], front["volume"] = bars.time_ns, bars.volume
    for name in _PRICES:
        front[name] = getattr(bars, name)

    parts = [front]
    for roll in np.flatnonzero(bars.rolled).tolist():
        before = front[max(roll - 3 * session_bars, 0) : roll]
        after = front[roll : roll + 2 * session_bars]
        coming, going, spread = _neighbour(before, +1), _neighbour(after, -1), before[::5].copy()
        # The new contract leads for one session, which makes it the front month from the next.
        coming["volume"][-session_bars:] = 2 * before["volume"][-session_bars:]
        spread["instrument_id"] += _FIRST_SPREAD_ID - _FIRST_OUTRIGHT_ID
        for name in _PRICES:
            spread[name] = CONTRACT_GAP_TICKS * TICK
        parts += [coming, going, spread]
    records = np.concatenate(parts)
    records = records[np.argsort(records["ts_event"], kind="stable")]
    contracts = range(first_contract, contract[-1] + 1)
    _write(path, "ohlcv-1m", contracts, bars.time_ns[[0, -1]].tolist(), [records])


def write_book(simulation: Simulation, folder: Path, updates: int = 20) -> list[Path]:
    """Writes the front month's mbp-10, one file a UTC day, with `updates` records a minute.

    Its quotes wander from each bar's open to its close, and add nothing about later bars.
    """
    if not 2 <= updates <= MAX_BOOK_UPDATES:
        raise DataError(f"--book-updates is from 2 to {MAX_BOOK_UPDATES:,}, not {updates:,}.")
    bars = simulated_bars(simulation)
    contract = np.cumsum(bars.rolled, dtype=np.int64)
    starts = np.flatnonzero(starts_of_runs(bars.time_ns // DAY_NS)).tolist()
    step = max(_CHUNK_RECORDS // updates, 1)
    paths = []
    for start, end in zip(starts, [*starts[1:], len(bars)], strict=True):
        random = np.random.default_rng([simulation.seed, start])
        rows = (slice(first, min(first + step, end)) for first in range(start, end, step))
        chunks = (_book(bars[part], contract[part], updates, random) for part in rows)
        paths.append(folder / f"simulated-{iso(bars.time_ns[start])[:10].replace('-', '')}.mbp-10.dbn.zst")
        _write(paths[-1], "mbp-10", range(contract[-1] + 1), bars.time_ns[[start, end - 1]].tolist(), chunks)
    return paths


def _book(bars: Bars, contract: NDArray[np.int64], updates: int, random: np.random.Generator) -> Records:
    progress = np.linspace(0, 1, updates)
    walk = random.standard_normal((len(bars), updates)).cumsum(axis=1) * NOISE_TICKS / updates**0.5
    bridge = walk - walk[:, :1] - progress * (walk[:, -1:] - walk[:, :1])
    opens, high, low, close = (getattr(bars, name)[:, None] // TICK for name in _PRICES)
    price = np.rint(opens + progress * (close - opens) + bridge).clip(low, high).astype(np.int64).ravel()
    event = np.arange(len(price))
    trade = (event % updates == updates - 1) | (random.random(len(price)) < 0.1)
    buyer = np.diff(price, prepend=price[0]) + random.random(len(price)) > 0.5
    spread = 1 + (random.random(len(price)) < 0.1)
    bid = price - buyer * spread

    records = _blank("mbp-10", len(price))
    records["instrument_id"] = _FIRST_OUTRIGHT_ID + np.repeat(contract, updates)
    records["ts_recv"] = (
        bars.time_ns[:, None] + np.arange(updates) * (bars.bar_ns // updates) + 1000
    ).ravel()
    records["ts_event"] = records["ts_recv"] - 500
    records["price"], records["size"] = price * TICK, random.integers(1, 10, len(price))
    records["action"], records["side"] = np.where(trade, b"T", b"A"), np.where(buyer, b"B", b"A")
    records["flags"] = dbn.F_LAST
    # As in a real book, the size at a price lasts for some events before it changes.
    sizes = random.integers(1, 120, 4096)
    for level in range(10):
        for side, ticks in (("bid", bid - level), ("ask", bid + spread + level)):
            size = sizes[(ticks * 61 + (event + ticks * 7) // 20) % len(sizes)]
            records[f"{side}_px_{level:02}"], records[f"{side}_sz_{level:02}"] = ticks * TICK, size
            records[f"{side}_ct_{level:02}"] = 1 + size // 3
    return records


def _neighbour(front: Records, step: int) -> Records:
    other = front.copy()
    other["instrument_id"] = front["instrument_id"].astype(np.int64) + step
    other["volume"] //= 4
    for name in _PRICES:
        other[name] += step * CONTRACT_GAP_TICKS * TICK
    return other


def _blank(schema: str, count: int) -> Records:
    records = np.zeros(count, record_type(schema))
    records["length"] = records.itemsize // 4
    records["rtype"] = dbn.RType.from_schema(dbn.Schema(schema)).value
    records["publisher_id"] = 1
    return records


def _write(
    path: Path, schema: str, contracts: range, span_ns: Sequence[int], chunks: Iterable[Records]
) -> None:
    first, last = (date(1970, 1, 1) + timedelta(days=time_ns // DAY_NS) for time_ns in span_ns)
    ids: dict[str, list[int]] = {}  # names come round again after ten years
    for number in contracts:
        name = contract_name(number)
        ids.setdefault(name, []).append(_FIRST_OUTRIGHT_ID + number)
        ids.setdefault(f"{name}-{contract_name(number + 1)}", []).append(_FIRST_SPREAD_ID + number)
    mappings: list[Any] = [
        SimpleNamespace(
            raw_symbol=symbol,
            intervals=[
                SimpleNamespace(start_date=first, end_date=last + timedelta(days=1), symbol=str(number))
                for number in its_ids
            ],
        )
        for symbol, its_ids in ids.items()
    ]
    metadata = dbn.Metadata(
        dataset=SIMULATED_DATASET,
        schema=dbn.Schema(schema),
        start=span_ns[0],
        end=(span_ns[1] // DAY_NS + 1) * DAY_NS,
        stype_in=dbn.SType("parent"),
        stype_out=dbn.SType("instrument_id"),
        symbols=[f"{CONTRACT.root}.FUT"],
        mappings=mappings,
    )
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    with written_atomically(path) as draft, compressor.stream_writer(draft.open("wb")) as file:
        file.write(metadata.encode())
        for records in chunks:
            file.write(records.tobytes())
