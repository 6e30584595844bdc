"""TensorBoard runs: scalars, histograms and alarms, and a trial's row in the HPARAMS tab."""

import json
import time
from collections.abc import Container, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ops.alarms import Alarm

# A cell shows a tag's latest value, so the best metrics are logged as running bests. Five show at first.
COLUMNS = (
    *("choice/winner", "choice/share", "best/score", "best/score_error", "best/reward"),
    *("choice/lead", "choice/lead_error", "best/epoch"),
)
TYPES = {
    bool: api_pb2.DATA_TYPE_BOOL,
    int: api_pb2.DATA_TYPE_FLOAT64,
    float: api_pb2.DATA_TYPE_FLOAT64,
    str: api_pb2.DATA_TYPE_STRING,
}
EVENTS = "events.out.tfevents"
BESIDE_HISTORY = ("distribution/", "speed/", "alarms/")  # tags that history.jsonl cannot give again
OF_VALIDATION = ("evaluation/", "best/")
NOT_THE_RESULT = "validation_before_holdout/"  # what those are called in the trainings after the search
RESULT_METRICS = ("sharpe", "max_drawdown_usd", "trades")


class Histogram(NamedTuple):
    low: float
    high: float
    counts: list[int]  # in bins of equal width


class Events:
    """A new file, written at once and not by TensorBoard's thread, so a full disk is the caller's error."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        """A file that has a `name` is written over."""
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{EVENTS}.{name or time.time_ns()}"
        self._path.unlink(missing_ok=True)
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Summary(value=values), step)

    def add_histograms(self, step: int, histograms: Mapping[str, Histogram]) -> None:
        values = []
        for name, (low, high, counts) in histograms.items():
            limits = [low + (high - low) * (index + 1) / len(counts) for index in range(len(counts))]
            bins = HistogramProto(min=low, max=high, num=sum(counts), bucket_limit=limits, bucket=counts)
            values.append(Summary.Value(tag=f"distribution/{name}", histo=bins))
        self._write(Summary(value=values), step)

    def add_alarm(self, step: int, alarm: Alarm) -> None:
        self.add_text(step, f"alarms/{alarm['rule']}", f"{alarm['level']}: {alarm['message']}")

    def add_text(self, step: int, tag: str, text: str) -> None:
        """Indented, so that the Text tab does not read it as Markdown."""
        self._write(text_pb(tag, f"    {' '.join(text.split())}"), step)

    def _write(self, summary: Summary, step: int = 0) -> None:
        self._append(Event(wall_time=time.time(), step=step, summary=summary))

    def _append(self, event: Event) -> None:
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def log_result(folder: Path, holdout: Mapping[str, Any]) -> None:
    """summary.json's `holdout`. The step is the session."""
    events = Events(folder, "result")
    for session, total in enumerate(accumulate(holdout["daily_pnl_usd"].values()), 1):
        events.add_scalars(session, {"holdout/net_pnl_usd": total})
    events.add_scalars(holdout["sessions"], {f"holdout/{name}": holdout[name] for name in RESULT_METRICS})
    events.add_text(holdout["sessions"], "holdout/verdict", f"{holdout['verdict']}. {holdout['reason']}")


def log_choice(folder: Path, epoch: int, standing: Mapping[str, float]) -> None:
    """A trial's cells in the HPARAMS tab that wait for the search's end."""
    Events(folder, "standing").add_scalars(
        epoch, {f"choice/{name}": value for name, value in standing.items()}
    )


class Board(Events):
    """Starts a trial's events afresh, so that a resumed trial, written again, has no step twice.

    What its history does not hold is carried over, up to `epoch`.
    """

    def __init__(self, folder: Path, epoch: int = 0, is_candidate: bool = True) -> None:
        earlier = sorted(folder.glob(f"{EVENTS}.*"))
        super().__init__(folder)
        self._has_row, self._is_candidate = False, is_candidate
        for path in earlier:
            for event in LegacyEventFileLoader(str(path)).Load():
                tag = event.summary.value[0].tag if event.summary.value else ""
                if tag.startswith(BESIDE_HISTORY) and (event.step <= epoch or tag.startswith("alarms/")):
                    self._append(event)
            path.unlink()

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """In a run named "holdout", a score from validation must not pass for the holdout's own."""
        prefix = "" if self._is_candidate else NOT_THE_RESULT
        tags = (prefix + tag if tag.startswith(OF_VALIDATION) else tag for tag in scalars)
        super().add_scalars(step, dict(zip(tags, scalars.values(), strict=True)))

    def add_row(self, trial_id: str, hparams: Mapping[str, Any], searched: Container[str] = ()) -> None:
        """Every trial of a run must give the same names: TensorBoard takes the columns from any one.

        Only the `searched` ones are columns, or else the last: constant ones push the scores off the screen.
        """
        cells = {name: _cell(value) for name, value in hparams.items()}
        experiment = api_pb2.Experiment(
            hparam_infos=[
                api_pb2.HParamInfo(name=name, type=TYPES[type(cell)], differs=name in searched)
                for name, cell in cells.items()
                if name in (searched or list(cells)[-1:])
            ],
            metric_infos=[api_pb2.MetricInfo(name=api_pb2.MetricName(tag=tag)) for tag in COLUMNS],
        )
        self._write(_plugin_summary(metadata.EXPERIMENT_TAG, experiment=experiment))
        self._write(summary_v2.hparams_pb(cells, trial_id=trial_id))
        self._has_row = True

    def close(self, failed: bool = False) -> None:
        """Marks the row as ended."""
        if self._has_row:
            status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
            end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
            self._write(_plugin_summary(metadata.SESSION_END_INFO_TAG, session_end_info=end))


def _cell(value: Any) -> bool | float | str:
    return value if isinstance(value, bool | int | float | str) else json.dumps(value)


def _plugin_summary(tag: str, **content: Any) -> Summary:
    described = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content))
    return Summary(value=[Summary.Value(tag=tag, metadata=described, tensor=metadata.NULL_TENSOR)])
