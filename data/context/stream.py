"""Context for a live policy, from files that grow."""

import warnings

from data.bars import Bars
from data.context.doubts import overdue
from data.context.files import context_files
from data.context.joining import Joined, join
from data.context.reading import read_one
from data.context.series import Series
from data.instruments.calendars import Calendar
from data.source import Source


class ContextStream:
    """A context is read again whenever one of its files has changed."""

    def __init__(self, source: Source) -> None:
        self._source = source.resolved()
        self._read: dict[str, tuple[object, Series]] = {}

    def series(self) -> list[Series]:
        for name, files in context_files(self._source).items():
            version = [(file.path, (now := file.path.stat()).st_size, now.st_mtime_ns) for file in files]
            if name not in self._read or self._read[name][0] != version:
                self._read[name] = version, read_one(name, files, self._source)
        return [series for _, series in self._read.values()]

    def joined(self, bars: Bars, calendar: Calendar) -> list[Joined]:
        found = self.series()
        for series in found:
            if late := overdue(series, int(bars.time_ns[-1])):
                warnings.warn(late, stacklevel=4)
        return [join(series, bars, calendar) for series in found]
