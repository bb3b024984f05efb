"""Numbers and lists as text, to the precision that their uncertainty supports."""

import math
from collections.abc import Iterable


def format_number(value: float, digits: int = 3) -> str:
    """`digits` significant figures, in plain notation where that is readable."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else "infinity" if value > 0 else "-infinity"
    if value == round(value) and abs(value) < 1e15:
        return str(int(value))
    text = _format_fixed(value, digits - 1 - _compute_exponent(value))
    # A value that was typed, such as p = 0.5, gains no zeros.
    return text.rstrip("0") if float(text) == value and "e" not in text else text


def format_probability(value: float) -> str:
    """A percentage that never claims certainty from finitely many draws."""
    if value > 0.999:
        return "over 99.9%"
    if value < 0.001:
        return "under 0.1%"
    return f"{value:.1%}" if min(value, 1 - value) < 0.1 else f"{value:.0%}"


def format_percent(level: float) -> str:
    """A level or a proportion that was chosen, not estimated: 0.95 is "95%"."""
    return f"{100 * level:g}%"


def format_limits(median: float, lower: float, upper: float) -> tuple[str, str, str]:
    """The three numbers of an estimate, rounded together."""
    half_widths = [
        abs(median - end) for end in (lower, upper) if math.isfinite(end) and end != median
    ]
    values = (median, lower, upper)
    if (
        not half_widths
        or not all(map(math.isfinite, (median, *half_widths)))
        or _are_integers(values)
    ):
        return format_number(median), format_number(lower), format_number(upper)
    decimals = 1 - _compute_exponent(min(half_widths))

    def format_value(value: float) -> str:
        if not math.isfinite(value):
            return format_number(value)
        if lower * upper > 0:
            # Over several orders of magnitude, each end keeps two figures of its own.
            own_decimals = 1 - _compute_exponent(value)
            return _format_fixed(
                value,
                max(own_decimals, min(decimals, own_decimals + 1))
                if _is_wide_range(values)
                else decimals,
            )
        return _format_fixed(value, decimals)

    return format_value(median), format_value(lower), format_value(upper)


def format_interval(median: float, lower: float, upper: float, level: float | None = None) -> str:
    """For example "1.22 (95% interval 0.96 to 1.38)"; without a level, "1.22 (0.96 to 1.38)"."""
    middle, low, high = format_limits(median, lower, upper)
    return f"{middle} ({f'{format_percent(level)} interval ' if level else ''}{low} to {high})"


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """For example "a, b and c", or "a, b and 7 more"."""
    words = [str(item) for item in items]
    if len(words) > max_items:
        words = [*words[:max_items], f"{len(words) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def format_count(count: int, noun: str) -> str:
    """For example "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _are_integers(values: Iterable[float]) -> bool:
    return all(float(value).is_integer() for value in values if math.isfinite(value))


def _is_wide_range(values: tuple[float, float, float]) -> bool:
    return max(map(abs, values)) > 5 * min(map(abs, values))


def _compute_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _format_fixed(value: float, decimals: int) -> str:
    rounded = round(value, decimals) + 0.0  # adding zero turns -0.0 into 0.0
    if rounded and not 1e-6 <= abs(rounded) < 1e12:
        return f"{rounded:.{min(12, max(0, decimals + _compute_exponent(rounded)))}e}"
    return f"{rounded:.{max(0, decimals)}f}"
