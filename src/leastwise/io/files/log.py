"""The record of what one pass over the files skipped or interpreted."""

from dataclasses import dataclass, field

from leastwise.data.merging import merge_results
from leastwise.io.files.cells import ColumnType
from leastwise.notices import Notice, NoticeValue


@dataclass
class ReadLog:
    """The dicts with None values are ordered sets."""

    entries: dict[Notice, None] = field(default_factory=dict)
    skipped_lines: dict[str, tuple[int, int]] = field(default_factory=dict)  # reason -> (count, first line)
    levels: dict[str, dict[str, None]] = field(default_factory=dict)  # of text columns, to compare their case
    number_samples: dict[str, list[float]] = field(default_factory=dict)  # of numeric columns, to find sentinels
    types: dict[str, ColumnType] = field(default_factory=dict)  # of the columns parsed so far

    @property
    def notices(self) -> tuple[Notice, ...]:
        skipped = (
            Notice("lines_skipped", {"reason": reason, "count": count, "first_line": first_line})
            for reason, (count, first_line) in self.skipped_lines.items()
        )
        return (*self.entries, *skipped)

    def add_notice(self, code: str, **parameters: NoticeValue) -> None:
        self.entries[Notice(code, parameters)] = None

    def add_skipped_lines(self, reason: str, first_line: int, count: int = 1) -> None:
        earlier_count, first_line = self.skipped_lines.get(reason, (0, first_line))
        self.skipped_lines[reason] = earlier_count + count, first_line

    def update(self, later: ReadLog) -> None:
        self.entries |= later.entries
        self.types |= later.types
        self.levels = merge_results(self.levels, later.levels)
        self.number_samples = merge_results(self.number_samples, later.number_samples)
        for reason, (count, first_line) in later.skipped_lines.items():
            self.add_skipped_lines(reason, first_line, count)
