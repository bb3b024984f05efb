"""The registry of an analysis's tables and plots.

Registering a function of a fit is all that a new table or plot needs. It becomes a method of the
result, and appears in the JSON, the report, the files of --out, the saved fit and `by=`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, cast

type Predicate = Callable[[Any], bool]  # of a fit


@dataclass(frozen=True)
class Output:
    """One table or plot."""

    key: str  # the name of its method, its JSON key and the stem of its files
    caption: str
    function: Callable[..., Any]  # of a fit, and of arguments that all have defaults if it applies
    applies: Predicate | bool  # whether `tables()` or `figures()` includes it
    slow: Predicate | bool = False  # it needs further fits: only the report and `save` compute it
    printed_columns: Sequence[str] | None = None  # what `print(fit)` shows; empty for all
    # From the table to what the report shows of it. The report omits an empty result.
    prepare_for_report: Callable[[Any], Any] = lambda table: table

    def applies_to(self, fit: Any) -> bool:
        return self.applies if isinstance(self.applies, bool) else self.applies(fit)

    def is_slow_for(self, fit: Any) -> bool:
        return self.slow if isinstance(self.slow, bool) else self.slow(fit)


@dataclass(frozen=True)
class Outputs:
    """Tables and plots by key, in the order in which they are shown."""

    tables: dict[str, Output] = field(default_factory=dict)
    plots: dict[str, Output] = field(default_factory=dict)

    def register_table[F: Callable[..., Any]](
        self,
        key: str,
        caption: str,
        *,
        applies: Predicate | bool = True,
        slow: Predicate | bool = False,
        printed_columns: Sequence[str] | None = None,
        prepare_for_report: Callable[[Any], Any] = lambda table: table,
    ) -> Callable[[F], F]:
        """A decorator for a function from a fit to a DataFrame.

        Called with no arguments, or only with None, the decorated function returns a copy of a
        table that is computed once. For a loaded fit that is the table that was saved.
        """

        def decorate(function: F) -> F:
            @wraps(function)
            def get_table(fit: Any, *arguments: Any, **keywords: Any) -> Any:
                if any(value is not None for value in (*arguments, *keywords.values())):
                    return function(fit, *arguments, **keywords)
                if key not in fit.computed_tables:
                    fit.computed_tables[key] = function(fit, *arguments, **keywords)
                return fit.computed_tables[key].copy()

            self.tables[key] = Output(
                key, caption, get_table, applies, slow, printed_columns, prepare_for_report
            )
            return cast(F, get_table)

        return decorate

    def register_plot[F: Callable[..., Any]](
        self, key: str, caption: str, *, applies: Predicate | bool = True
    ) -> Callable[[F], F]:
        """A decorator for a function from a fit to a plotnine figure."""

        def decorate(function: F) -> F:
            self.plots[key] = Output(key, caption, function, applies)
            return function

        return decorate


def memoize[F: Callable[..., Any]](function: F) -> F:
    """Cache a function of a fit, and of further hashable arguments, on that fit."""

    @wraps(function)
    def get_value(fit: Any, *arguments: Any) -> Any:
        key = (function.__module__, function.__qualname__, *arguments)
        if key not in fit.cache:
            fit.cache[key] = function(fit, *arguments)
        return fit.cache[key]

    return cast(F, get_value)
