"""Text files of new rows, parsed by the kind, unit and notation of each training column."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from unicodedata import normalize

import polars as pl

from leastwise.data.columns import ColumnKind
from leastwise.data.formats import DURATION_UNIT, NO_FORMAT, ColumnFormat, require_same_unit
from leastwise.data.source import MemorySource, Source
from leastwise.data.stream import build_batch_store
from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.cells import AmbiguityError, ColumnType
from leastwise.io.files.columns import strip_typed_prefix
from leastwise.io.files.fileset import BATCH_BYTES, FileSet
from leastwise.io.files.log import ReadLog
from leastwise.io.files.reader import ReadRequest
from leastwise.io.scanning import ClusterFiles, FileSource, FileStream, InMemoryFiles


class PredictionStream(FileStream):
    """New rows for a fit. Each column is parsed as in training, unless its own values rule that out."""

    def __init__(
        self, files: FileSet, kinds: Mapping[str, ColumnKind], formats: Mapping[str, ColumnFormat] | None
    ) -> None:
        super().__init__(files)
        training_names = {normalize("NFC", name): name for name in kinds}
        names = {name: training_names[key] for name in files.names if (key := normalize("NFC", name)) in training_names}
        self.kinds = {name: kinds[training_name] for name, training_name in names.items()}
        self.formats = {name: (formats or {}).get(training_name, NO_FORMAT) for name, training_name in names.items()}

    def read_with_original_cells(self) -> Iterator[tuple[pl.DataFrame, MemorySource]]:
        """Yield each batch as it was written, and as a source. `log` records what was skipped."""
        files, first_row = self.files, 0
        types = {name: self.get_column_type(name) for name in self.kinds}
        request = ReadRequest(files.names, BATCH_BYTES // 4, text_columns=set(files.names))  # text takes more memory
        for batch in files.read_batches(request, self.log):
            columns = (batch.frame[name] for name in files.names)
            original = pl.DataFrame(
                [strip_typed_prefix(cells) if cells.dtype == pl.String else cells for cells in columns]
            )
            rows = original.with_columns(batch.parse_columns(types, self.log).get_columns())
            yield original, MemorySource(build_batch_store(rows, {}, first_row), first_row=first_row)
            first_row += original.height

    def _infer_type(self, name: str, expected: ColumnType | None = None) -> ColumnType:
        if name not in self.kinds or not self.files.first_reader.conventions:
            return super()._infer_type(name)
        kind, training_format = self.kinds[name], self.formats[name]
        training_type = _build_column_type(kind, training_format)
        if not kind.is_numeric:
            return training_type
        try:
            file_type = super()._infer_type(name, replace(training_type, notation=None) if training_type.unit else None)
        except AmbiguityError:
            if not training_type.notation:
                raise
            return training_type
        require_same_unit(name, file_type.unit, training_format.unit)
        if file_type.kind != training_type.kind:  # such as 007 for a number, or 202101 for a date
            return file_type if self._parse_first_batch(name, training_type) is None else training_type
        if None not in (file_type.notation, training_type.notation) and file_type.notation != training_type.notation:
            self._require_unambiguous_notation(name, file_type, training_type)
        return replace(file_type, last_year=training_type.last_year or file_type.last_year)

    def _parse_first_batch(self, name: str, column_type: ColumnType) -> pl.Series | None:
        """Return the first values of a column, or None if they are not of `column_type`."""
        batch = next(self.files.read_batches(ReadRequest([name], BATCH_BYTES, text_columns={name}), ReadLog()))
        try:
            return batch.convert_column(name, column_type)[0]
        except LeastwiseError:
            return None

    def _require_unambiguous_notation(self, name: str, file_type: ColumnType, training_type: ColumnType) -> None:
        first, second = (self._parse_first_batch(name, column_type) for column_type in (file_type, training_type))
        if first is not None and second is not None and not first.equals(second):
            option = "decimal" if file_type.kind == "number" else "dates"
            raise LeastwiseError(
                t"Column {name!r} can be read with {Option(option, training_type.notation)}, as in training, or with "
                t"{Option(option, file_type.notation)}, as this file suggests. Pass one of them."
            )


def _build_column_type(kind: ColumnKind, column_format: ColumnFormat) -> ColumnType:
    notation, unit = column_format.notation, column_format.written_unit
    match kind:
        case ColumnKind.NUMBER if column_format.unit == DURATION_UNIT:
            return ColumnType("duration")
        case ColumnKind.NUMBER:
            return ColumnType("number", notation, unit)
        case ColumnKind.DATE:
            return ColumnType("date", notation, last_year=column_format.last_year)
        case ColumnKind.BOOLEAN:
            return ColumnType("boolean")
    return ColumnType("text", notation, unit)


def parse_as_trained(
    source: Source, kinds: Mapping[str, ColumnKind], formats: Mapping[str, ColumnFormat] | None
) -> Source:
    """Return `source`, parsing again each column of a text file that was interpreted otherwise than in training."""
    if not isinstance(source, FileSource) or not source.files.first_reader.conventions:
        return source
    stream = PredictionStream(source.files, kinds, formats)
    names = [
        name
        for name, kind in stream.kinds.items()
        if name in source.names and not _has_training_type(source, name, kind, stream.formats[name])
    ]
    if not names:
        return source
    if not isinstance(source, InMemoryFiles):
        return ClusterFiles(stream, source.client) if isinstance(source, ClusterFiles) else stream
    loaded, store = stream.load_columns(names).store, source.store
    for name in names:
        store = store.with_converted_column(name, loaded.get_column(name))
    return replace(source, store=store, log=replace(source.log, types=source.log.types | stream.log.types))


def _has_training_type(source: Source, name: str, kind: ColumnKind, training_format: ColumnFormat) -> bool:
    try:
        file_kind, file_format = source.get_kind(name), source.get_format(name)
    except LeastwiseError:  # the training type may resolve it
        return False
    return (
        file_kind is (kind if kind.is_numeric else ColumnKind.TEXT)
        and file_format.written_unit == training_format.written_unit
        and training_format.notation in (None, file_format.notation or training_format.notation)
        and training_format.last_year in (None, file_format.last_year or training_format.last_year)
    )
