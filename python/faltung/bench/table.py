"""Reads the rows of a table of layers, as someone typed it or saved it from a spreadsheet."""

import codecs
import csv
import difflib
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

REQUIRED = ("cin", "cout", "size", "kernel")
DEFAULTS = {"family": "other", "op": "conv", "n": "1", "groups": "1", "stride": "1", "pad": "0"}
DEFAULTS |= {"dilation": "1", "output_pad": "0"}
COLUMNS = ("name", *REQUIRED, *DEFAULTS, "cpu_n", "cpu_size")
IGNORED = ("note", "notes", "comment", "comments", "remarks")
ALIASES = {"batch": "n", "in_channels": "cin", "out_channels": "cout", "kernel_size": "kernel"}
ALIASES |= {"padding": "pad", "output_padding": "output_pad"}

# Blank lines, comments, and Markdown's fences and rules.
_SKIPPED = re.compile(r"\s*($|#|```|[-=|:+\s]*[-=]{3}[-=|:+\s]*$)")


@dataclass
class Row:
    number: int
    columns: list[str]
    cells: dict[str, str]

    def fault(self, column: str, problem: str) -> ValueError:
        index = f" {self.columns.index(column) + 1}" if column in self.columns else ""
        value = repr(self.text(column)) if self.text(column) else "an empty value"
        return ValueError(f"line {self.number}, column{index} ({column}): {value} {problem}")

    def text(self, column: str) -> str:
        return self.cells.get(column, DEFAULTS.get(column, ""))

    def numbers(self, column: str, counts: Sequence[int], least: int = 1) -> tuple[int, ...]:
        # A comma separates axes only in brackets: 3,000 could be one number or two.
        text = self.text(column)
        bracketed = re.fullmatch(r"[(\[](.*?),?\s*[)\]]", text)
        parts = bracketed[1].split(",") if bracketed else re.split("[xX\u00d7*]", text)
        matches = [re.fullmatch(r"\s*\+?(\d+)(\.0{1,2})?\s*", part) for part in parts]
        numbers = tuple(int(match[1]) for match in matches if match)
        if len(numbers) < len(parts) or min(numbers) < least or len(numbers) not in counts:
            form = f", or {max(counts)} of them joined by x" if max(counts) > 1 else ""
            form = form.replace("3 of", "2 or 3 of") if len(counts) == 3 else form
            raise self.fault(column, f"must be a whole number of {least} or more{form}")
        return numbers

    def per_axis(self, column: str, rank: int, least: int = 1) -> tuple[int, ...]:
        numbers = self.numbers(column, (1, rank), least)
        return numbers * (rank // len(numbers))


def rows(data: bytes) -> Iterator[Row]:
    """Raises ValueError or csv.Error for what is no such table."""
    text = _decode(data).replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    lines = enumerate(io.StringIO(text, newline=None), 1)
    filled = ((number, line) for number, line in lines if not _SKIPPED.match(line))
    columns, delimiter = _find_header(filled)
    for number, line in filled:
        cells = _split(line, delimiter, _continuation(lines, number))
        if any(cells) and [_column(cell) for cell in cells] != columns:
            _check_cells(cells, columns, delimiter, number)
            given = zip(columns, cells, strict=False)
            values = {name: cell for name, cell in given if cell not in ("", "-")}
            yield Row(number, columns, values)


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if b"\0" in data:
        raise ValueError("this is not a text file; save the table as CSV or TSV in UTF-8")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _column(title: str) -> str:
    name = re.sub(r"[\s-]+", "_", title.strip().lower())
    return ALIASES.get(name, name)


def _split(line: str, delimiter: str, following: Iterable[tuple[int, str]] = ()) -> list[str]:
    """A quoted value may go on in the following lines, which are then used up."""
    texts: Iterable[str] = itertools.chain([line], (text for _, text in following))
    texts = map(str.strip, texts) if delimiter == " " else texts
    cells = next(csv.reader(texts, delimiter=delimiter, skipinitialspace=True))
    return [" ".join(cell.split()) for cell in cells]


def _find_header(lines: Iterable[tuple[int, str]]) -> tuple[list[str], str]:
    """Passes over any title, and gives the header's columns and its delimiter."""
    for number, line in lines:
        for delimiter in "\t,;| ":
            columns = [_column(title) for title in _split(line, delimiter)]
            if len(set(columns) & set(COLUMNS)) >= len(REQUIRED) - 1:
                _check_header(columns, number)
                return columns, delimiter
    raise ValueError(f"no line is a header with the columns {', '.join(REQUIRED)}")


def _check_header(columns: list[str], number: int) -> None:
    for index, column in enumerate(columns):
        where = f"line {number}, column {index + 1}"
        if column and column not in COLUMNS + IGNORED:
            hint = suggestion(column, COLUMNS) or f"; the columns are {', '.join(COLUMNS)}, note"
            raise ValueError(f"{where}: {column!r} is unknown{hint}")
        if column and column in columns[:index]:
            raise ValueError(f"{where}: {column!r} is there twice")
    for column in REQUIRED:
        if column not in columns:
            raise ValueError(f"line {number}: the column {column!r} is missing")


def _continuation(lines: Iterator[tuple[int, str]], number: int) -> Iterator[tuple[int, str]]:
    """Without its end, a quotation would take all further rows in silence."""
    yield from lines
    raise ValueError(f"line {number}: a quotation mark is never closed")


def _check_cells(cells: list[str], columns: list[str], delimiter: str, number: int) -> None:
    """Refuses a row whose values may have slipped into other columns."""
    count = f"line {number}: {len(cells)} values under {len(columns)} columns"
    if any(cells[len(columns) :]):
        raise ValueError(count)
    if delimiter == " " and set(columns[len(cells) :]) - set(IGNORED):
        raise ValueError(f"{count}; between spaces, write - for a value that is left out")
    for index, (column, cell) in enumerate(zip(columns, cells, strict=False)):
        if cell and not column and index > 0:  # the first may number the rows
            raise ValueError(
                f"line {number}, column {index + 1}: {cell!r} is under no title; give it one, "
                "such as note, or put one delimiter between any two columns"
            )
