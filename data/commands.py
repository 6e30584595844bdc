"""What commands share: the data flags, and errors as one line. It loads no reader, so --help is instant."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from data.errors import DataError
from data.source import Source, default_cache_dir


def run(command: Callable[[], None], refusal: type[Exception] = DataError) -> None:
    """Runs a command, and turns a refusal or Ctrl-C into one line and an exit status."""
    try:
        command()
    except (DataError, refusal) as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: cannot use {error.filename or 'a file'} ({error.strerror or error}). Check the path."
        )
    except KeyboardInterrupt:
        note("Interrupted. Run the same command to go on.")
        sys.exit(130)


def note(line: str) -> None:
    """Progress goes to standard error, so that results can be piped."""
    print(line, file=sys.stderr, flush=True)


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument

    def add_paths(flag: str, meaning: str) -> None:
        add(flag, nargs="+", action="extend", type=_path, default=[], metavar="PATH", help=meaning)

    add_paths("--data", "files or folders of bars or trades: DBN, CSV, Parquet (default: a simulated market)")
    add("--symbol", help="a product (NQ), contract (NQH5) or series (NQ.v.0) (default: the files' only one)")
    add_paths("--book", "files or folders of mbp-10 or mbp-1, for order-flow features")
    add("--timezone", metavar="ZONE", help="the zone of times that carry none, such as America/New_York")
    add(
        "--stamp",
        type=str.lower,
        choices=("open", "close"),
        default="open",
        help="which end of its bar a vendor's time names (default: open)",
    )
    add(
        "--date-order",
        type=str.lower,
        choices=("mdy", "dmy", "ymd"),
        help="how to read a date like 01/02/2024",
    )
    add(
        "--bar", metavar="LENGTH", help="resample to this length, such as 5m or 1h (default: as in the files)"
    )
    add("--tick-size", type=float, metavar="POINTS", help="the contract's smallest price step")
    add("--point-value", type=float, metavar="USD", help="what one point is worth on one contract")
    add("--calendar", metavar="HOURS", help='as "08:30-13:20 America/Chicago", or a name such as EUREX')
    add("--cash-session", metavar="HOURS", help="likewise (default for both: the product's)")
    add(
        "--rolls",
        nargs="+",
        action="extend",
        default=[],
        metavar="TIME",
        help="when a file without contract names changes contract (UTC)",
    )
    add(
        "--instrument-id",
        nargs="+",
        action="extend",
        type=int,
        default=[],
        metavar="ID",
        help="the product's ids, nearest expiry first, in Databento files without symbols",
    )
    add_paths("--features", "Python files with features of your own")
    add(
        "--cache-dir",
        type=_path,
        metavar="DIR",
        help="where built data is kept (default: ~/.cache/frontmonth)",
    )


def source_from(args: argparse.Namespace) -> Source:
    return Source(
        paths=tuple(args.data),
        symbol=args.symbol,
        book=tuple(args.book),
        timezone=args.timezone,
        stamp=args.stamp,
        bar=args.bar,
        tick_size=args.tick_size,
        point_value=args.point_value,
        cache_dir=args.cache_dir or default_cache_dir(),
        date_order=args.date_order,
        rolls=tuple(args.rolls),
        instrument_ids=tuple(args.instrument_id),
        features=tuple(args.features),
        calendar=args.calendar,
        cash_session=args.cash_session,
    )


def _path(text: str) -> Path:
    if not text.strip():  # an unset shell variable would otherwise mean the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()
