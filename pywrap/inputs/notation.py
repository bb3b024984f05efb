"""Decide whether a comma or a point marks decimals or thousands, and rewrite numbers plainly.

Only a number such as "1,234" is ambiguous. Its own column is the first evidence, then the other
named columns, then the file's separator.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from pywrap.core.arrays import Mask
from pywrap.inputs.cells import (
    COMMA_NUMBER,
    GROUPED_INTEGER,
    POINT_NUMBER,
    is_missing,
    match_pattern,
)
from pywrap.inputs.raw import RawColumn

_OTHER_MARK = {",": ".", ".": ","}
_DECIMAL_NUMBER = {",": COMMA_NUMBER, ".": r"[+-]?[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?"}
_SPACED_NUMBER = GROUPED_INTEGER.format("[ '\N{RIGHT SINGLE QUOTATION MARK}]") + "([.,][0-9]+)?"

type Interpretation = Literal["decimal", "thousands", "ambiguous"]


@dataclass(frozen=True)
class Notation:
    """How the distinct texts of one column are written. Each mask has one entry per text."""

    digits: pd.Series[str]  # without percent signs, or spaces between thousands
    is_number: Mask
    is_word: Mask  # neither a number nor missing
    is_percent: Mask
    is_grouped: dict[str, Mask]  # by mark: it certainly separates thousands
    is_ambiguous: dict[str, Mask]  # by mark
    decimal_marks: set[str]  # that the unambiguous numbers imply


def analyze_notation(column: RawColumn) -> Notation:
    """Classify the texts of a column."""
    text = column.text.str.replace("\N{MINUS SIGN}", "-")
    digits = text.str.removesuffix("%").str.rstrip()
    if (is_spaced := match_pattern(digits, _SPACED_NUMBER)).any():
        digits = digits.mask(is_spaced, digits.str.replace(r"[^-+0-9.,]", "", regex=True))
    is_number = match_pattern(digits, f"{POINT_NUMBER}|{COMMA_NUMBER}")
    is_grouped, is_ambiguous, decimal_marks = {}, {}, set()
    is_typed = ~column.is_native
    for mark, other_mark in _OTHER_MARK.items():
        pattern = GROUPED_INTEGER.format(re.escape(mark)) + f"({re.escape(other_mark)}[0-9]+)?"
        may_be_grouped = match_pattern(digits, pattern) & is_typed
        may_be_decimal = match_pattern(digits, _DECIMAL_NUMBER[mark]) & is_typed
        is_ambiguous[mark] = may_be_grouped & may_be_decimal & ~is_spaced
        is_grouped[mark] = may_be_grouped & ~may_be_decimal
        is_number = is_number | may_be_grouped
        if (may_be_decimal & ~is_ambiguous[mark]).any():
            decimal_marks.add(mark)
        if is_grouped[mark].any():
            decimal_marks.add(other_mark)
    is_percent = is_number & text.str.endswith("%").to_numpy(dtype=bool)
    is_word = ~(is_number | is_missing(text))
    return Notation(digits, is_number, is_word, is_percent, is_grouped, is_ambiguous, decimal_marks)


def interpret_mark(
    notation: Notation, mark: str, context: Collection[str], separator: str | None, is_count: bool
) -> Interpretation:
    """Decide what `mark` means in a column's ambiguous numbers.

    `context` holds the decimal marks of the other named columns.
    """
    if notation.decimal_marks:
        if len(notation.decimal_marks) > 1:
            return "ambiguous"
        return "decimal" if mark in notation.decimal_marks else "thousands"
    # Where commas separate the cells, "1,2" in another column is as likely to be a list.
    marks = set(context) - {separator}
    # Semicolons come from the locales that separate thousands with a point.
    if marks == {mark} or (mark == "." and not marks and separator != ";"):
        return "decimal"
    if not is_count:
        return "ambiguous"
    # A count is an integer, so only a column written wholly as "20,000" can have decimals.
    ends_in_zeros = notation.digits.str.endswith(f"{mark}000").to_numpy(dtype=bool)
    is_other_decimal = mark == separator or marks == {_OTHER_MARK[mark]}
    is_certain = is_other_decimal or not ends_in_zeros[notation.is_number].all()
    return "thousands" if is_certain else "ambiguous"


def rewrite_numbers(notation: Notation, thousands_marks: Collection[str]) -> pd.Series[str]:
    """Return the digits with a decimal point and no thousands separators."""
    digits = notation.digits
    for mark in _OTHER_MARK:
        is_grouped = notation.is_grouped[mark]
        if mark in thousands_marks:
            is_grouped = np.logical_or(is_grouped, notation.is_ambiguous[mark])
        if is_grouped.any():
            digits = digits.mask(is_grouped, digits.str.replace(mark, ""))
    return digits.str.replace(",", ".")
