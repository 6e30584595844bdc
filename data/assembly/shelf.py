"""The files of several markets. Each is opened when it is first needed, and never again."""

from collections.abc import Collection, Sequence
from pathlib import Path

from data.assembly.assembler import Assembler, Reading
from data.assembly.entries import Entries
from data.errors import DataError
from data.instruments.symbols import parse_symbol
from data.readers import sidecars
from data.readers.bar_files import BarFile
from data.readers.files import DataFile, MapFiles
from data.readers.products import Spool, by_product
from data.report import Report
from data.series.reading import check_schema
from data.source import Source


class Shelf:
    def __init__(
        self, source: Source, entries: Entries, map_files: MapFiles, wanted: Collection[str] | None
    ) -> None:
        self.assembler = Assembler(source, entries, map_files)
        self._source, self._wanted, self._spool = source, wanted, Spool()
        self._manifests: dict[Path, tuple[dict[Path, str], list[str]]] = {}  # by folder: hashes, warnings
        self._holdings: dict[DataFile, tuple[str, list[str], str]] = {}
        self._parts: dict[DataFile, dict[str, BarFile]] = {}

    def close(self) -> None:
        self._spool.close()

    def holding(self, file: DataFile) -> tuple[str, list[str], str]:
        """Whether a file has bars, a definition or something else; its products; and any fault."""
        if file in self._holdings:
            return self._holdings[file]
        kind, products, fault = "bars", [parse_symbol(file.product).root] if file.product else [], ""
        sha256 = self._manifest(file)[0].get(file.path)
        try:
            opened = BarFile(file, self._source)
            products = opened.products
            if opened.schema == "definition":
                kind, self._parts[file] = "definition", {"": opened}
            elif opened.has_bars or file.named or (opened.schema == "empty" and products):
                sidecars.verify(file.path, sha256)
                if opened.schema != "empty":
                    check_schema(opened)
                self._parts[file] = by_product(opened, self._wanted, self._spool)
                if not products and not opened.goes_by_name:  # only spreads and options
                    kind = "other"
            else:
                kind = "other"
        except DataError as error:
            fault = str(error)
        self._holdings[file] = kind, products, fault
        return kind, products, fault

    def read(self, root: str, source: Source, files: Sequence[DataFile]) -> Reading:
        report, opened = Report(), []
        for file in files:
            kind, _, fault = self.holding(file)
            if fault:
                raise DataError(fault)
            for warning in self._manifest(file)[1]:
                report.warn(warning)
            opened.append(self._parts[file]["" if kind == "definition" else root])
        return self.assembler.read(source, opened, report)

    def _manifest(self, file: DataFile) -> tuple[dict[Path, str], list[str]]:
        if file.path.parent not in self._manifests:
            report = Report()
            self._manifests[file.path.parent] = sidecars.manifest_hashes([file], report), report.warnings
        return self._manifests[file.path.parent]
