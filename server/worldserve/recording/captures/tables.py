"""Finds the table in a CSV file as a spreadsheet saves it, or as someone types it."""

import csv
import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from worldserve.errors import WorldserveError

DELIMITERS = "\t;,|"
FLAGS = {
    **dict.fromkeys(("down", "pressed", "press", "true", "yes", "on", "x"), 1.0),
    **dict.fromkeys(("up", "released", "release", "false", "no", "off"), 0.0),
}
HEADER_LINES = 100  # the header must lie within these


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]  # by their names, in lower case
    lines: list[int]  # of each row in the file

    def problem(self, row: int, what: str) -> WorldserveError:
        return WorldserveError(f"{self.path}, line {self.lines[row]}: {what}")

    def numbers(self, name: str, *, empty: float | None = 0.0) -> NDArray[np.float64]:
        """With `empty=None`, an empty cell is an error."""
        cells = self.columns[name]
        comma, point = (next((c for c in cells if mark in c), None) for mark in ",.")
        blanks = ("", "nan") if empty and math.isnan(empty) else ("",)
        values = [empty if cell.lower() in blanks else _number(cell) for cell in cells]
        if None in values:
            row = values.index(None)
            raise self.problem(row, f"{name} must be a number, and is {cells[row][:40]!r}")
        if comma and point:
            raise self.problem(
                cells.index(comma),
                f"{name} has both {comma} and {point}: use one decimal mark and no other",
            )
        return np.array(values)


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return FLAGS.get(cell.lower())
    return value if math.isfinite(value) else None


def _cells(line: str, delimiter: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]


def _column_name(cell: str) -> str:
    name = " ".join(cell.lower().split())
    return (
        "time"
        if re.fullmatch(r"seconds|time(stamp)?[ _]?([(\[]?(s|secs?|seconds)[)\]]?)?", name)
        else name
    )


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Its place and its delimiter. It has `key` and `state`, or is the last line before values."""
    before = None
    for place, line in enumerate(lines[:HEADER_LINES]):
        if not line.strip(DELIMITERS + ' "'):
            continue
        delimiter = max(DELIMITERS, key=lambda delimiter: len(_cells(line, delimiter)))
        if {"key", "state"} <= {*map(_column_name, _cells(line, delimiter))}:
            return place, delimiter
        if before and _heads(_cells(lines[before[0]], before[1]), _cells(line, before[1])):
            return before
        before = place, delimiter
    return None


def _heads(names: list[str], row: list[str]) -> bool:
    """Keys may be called 1 or up, so a title is told from a header by the cells that it fills."""
    values = [_number(cell) for cell in row if cell]
    has_index = not names[0]  # pandas leaves its first column without a name
    is_wide = sum(map(bool, names)) + has_index >= len(values)
    has_words = any(name and not re.fullmatch(r"[-\d.,]+", name) for name in names)
    has_time = any(re.fullmatch(r"-?\d+[.,]\d+", name) for name in names)
    return has_words and not has_time and is_wide and values.count(None) < len(values) / 2


def read_table(path: Path) -> Table:
    """Rows with no cell filled are left out."""
    try:
        lines = unicodedata.normalize("NFKC", path.read_text("utf-8-sig")).splitlines()
        found = _find_header(lines)
        if not found:
            raise WorldserveError(
                f"{path} has no header above rows that can be read: it needs the columns time, key "
                "and state, or a name for each key and axis above rows of numbers (1 and 0 for "
                "true and false in other languages), with commas, semicolons or tabs between"
            )
        place, delimiter = found
        names = [*map(_column_name, _cells(lines[place], delimiter))]
        table = Table(path, {name: [] for name in names if name}, [])
        if twice := [name for name in table.columns if names.count(name) > 1]:
            raise WorldserveError(f"{path} has two columns named {twice[0]}")
        for number, line in enumerate(lines[place + 1 :], start=place + 2):
            cells = _cells(line, delimiter)
            if not any(cells) or line.startswith("# ") or line == lines[place]:
                continue
            table.lines.append(number)
            if any(cells[len(names) :]):
                hint = ": with decimal commas, put semicolons between them" * (delimiter == ",")
                raise table.problem(-1, f"there are more cells than the header has{hint}")
            for name, cell in zip(names, cells + [""] * len(names), strict=False):
                if name:
                    table.columns[name].append(cell)
    except UnicodeDecodeError:
        raise WorldserveError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (OSError, csv.Error) as error:
        raise WorldserveError(f"cannot read {path}: {error}") from None
    if not table.lines:
        raise WorldserveError(f"{path} has no rows under its header")
    return table
