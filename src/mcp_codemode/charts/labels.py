"""What a chart's labels stand for, and how its numbers are written."""

import re
from datetime import UTC, datetime

_MONTH = re.compile(r"\d{4}-\d\d")
_DAY = re.compile(r"[12]\d{3}-\d\d-\d\d")
# No leading zeros, which mark a code rather than an amount.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?(e-\d+)?")
_UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"))


def as_dates(labels: list[str]) -> list[datetime] | None:
    """If every label is an ISO month, day or time. Times with an offset become UTC."""
    dates = []
    for label in labels:
        text = f"{label}-01" if _MONTH.fullmatch(label) else label
        if not _DAY.match(text):
            return None
        try:
            date = datetime.fromisoformat(text)
        except ValueError:
            return None
        if date.tzinfo:
            date = date.astimezone(UTC).replace(tzinfo=None)
        dates.append(date)
    return dates


def as_numbers(labels: list[str]) -> list[float] | None:
    if all(_NUMBER.fullmatch(label) for label in labels):
        return [float(label) for label in labels]
    return None


def without_midnight(labels: list[str]) -> list[str]:
    """Spreadsheets give their dates as times."""
    if all(label.endswith("T00:00:00") for label in labels):
        return [label.removesuffix("T00:00:00") for label in labels]
    return labels


def amount(value: float, largest: float, digits: int = 4) -> str:
    """A number for people, to about this many significant digits, in the unit that suits the chart's largest."""
    if not value:
        return "0"
    if largest >= 1e15:
        return f"{value:.{digits}g}"
    for unit, letter in _UNITS:
        if largest >= unit and abs(value) >= unit / 100:
            return f"{value / unit:,.{digits}g}{letter}"
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"
