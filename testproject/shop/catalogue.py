"""Reads a catalogue: a CSV file with the columns sku, name, price and stock, as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

MAX_BYTES = 1_000_000
_DELIMITERS = ",;\t|"
_LONGEST = {"sku": 40, "name": 200}
_TOO_LARGE = 10_000_000
# Thousands in groups of three, then at most two decimals after a mark of another kind.
_NUMBER = re.compile(
    r"(?P<whole>\d*|[1-9]\d{0,2}(?P<group>[ ,.'\u2019])\d{3}(?:(?P=group)\d{3})*)"
    r"(?:(?!(?P=group))[.,](?P<cents>\d{1,2}))?"
)


class Row(NamedTuple):
    sku: str
    name: str
    price: Decimal
    stock: int


class CatalogueError(ValueError):
    pass


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise CatalogueError(f"The file is over {MAX_BYTES:,} bytes. Split it.")
    advice = 'The file is not UTF-8 text. Save it as "CSV UTF-8".'
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CatalogueError(advice) from None
    if "\0" in text:
        raise CatalogueError(advice)
    return text


def read(text: str) -> list[Row]:
    """Every product, or a CatalogueError that names the line."""
    header, lines = _find_header(text)
    rows: dict[str, Row] = {}
    for number, cells in lines:
        if [cell.lower() for cell in cells] == header:
            continue
        try:
            row = _row(header, cells)
            if rows.setdefault(row.sku, row) != row:
                raise CatalogueError(f"the sku {row.sku!r} is on an earlier line too, with other values.")
        except CatalogueError as error:
            raise CatalogueError(f"Line {number}: {error}") from None
    if not rows:
        raise CatalogueError("The file has no products under its header.")
    return list(rows.values())


def _find_header(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    for delimiter in _DELIMITERS:
        lines = _lines(text, delimiter)
        for number, cells in lines:
            header = [cell.lower() for cell in cells]
            if set(Row._fields) <= set(header):
                if repeated := [name for name in Row._fields if header.count(name) > 1]:
                    raise CatalogueError(f"Line {number}: there are two columns named {repeated[0]}.")
                return header, lines
    raise CatalogueError("No line names the columns sku, name, price and stock. Add that header.")


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [" ".join(cell.split()) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise CatalogueError(f"Line {reader.line_num}: {error}. Is a quote left open?") from None


def _row(header: list[str], cells: list[str]) -> Row:
    if len(cells) > len(header):
        raise CatalogueError("it has more values than the header. Put quotes around a value with a comma.")
    values = dict(zip(header, cells, strict=False))
    for column in Row._fields:
        if not values.get(column):
            raise CatalogueError(f"the {column} is missing. Fill it in, or delete the line.")
    for column, longest in _LONGEST.items():
        if len(values[column]) > longest:
            raise CatalogueError(f"the {column} is over {longest} characters.")
    price, stock = _number("price", values["price"]), _number("stock", values["stock"])
    if stock != int(stock):
        raise CatalogueError(f"the stock {values['stock']!r} is not a whole number.")
    return Row(values["sku"].upper(), values["name"], price, int(stock))


def _number(column: str, text: str) -> Decimal:
    bare = unicodedata.normalize("NFKC", text).strip("$€£ ")
    if re.fullmatch(r"\d(\.\d+)?[eE][+-]?\d{1,2}", bare):
        bare = f"{Decimal(bare).normalize():f}"
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", bare):
        raise CatalogueError(
            f"the {column} {text!r} could have thousands or decimals. Write it without a thousands separator."
        )
    if not bare or not (match := _NUMBER.fullmatch(bare)):
        raise CatalogueError(
            f"the {column} {text[:40]!r} is not a number from zero up with at most two decimals."
        )
    whole = re.sub(r"\D", "", match["whole"])
    number = Decimal(f"{whole or 0}.{match['cents'] or '':0<2}")
    if number >= _TOO_LARGE:
        raise CatalogueError(f"the {column} must be under {_TOO_LARGE:,}.")
    return number
