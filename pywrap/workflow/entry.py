"""What a `fit_` function is made of: a signature derived from its options, and `run_analysis`."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, cast, overload

from pywrap.core.options import (
    GroupOptions,
    OptionField,
    Options,
    SourceOptions,
    list_option_fields,
    validate_value,
)
from pywrap.inputs import TableSource, load_table
from pywrap.workflow.fit import Fit
from pywrap.workflow.pipeline import create_fit

if TYPE_CHECKING:
    from pywrap.workflow.fitset import FitSet

_TABLE_PARAMETER = """Parameters
----------
table : DataFrame, mapping of columns, path or open file
    The data. A file may be delimited text, a workbook or Parquet."""
_RESULTS = """Returns
-------
{result} or FitSet
    The fit or, with `by`, the fits of all groups.

Raises
------
InputError
    The table or an argument cannot be used.
ConvergenceError
    The draws failed their checks. Its `fit` attribute has the diagnostics.
ToolchainError
    Stan could not be installed, built or run."""


class FitFunction[T, **P, F](Protocol):
    """How type checkers and editors see a `fit_` function. `P` holds its options' fields."""

    __name__: str

    @overload
    def __call__(self, table: T, *args: P.args, **kwargs: P.kwargs) -> F: ...
    @overload
    def __call__(self, table: T, *, by: str, **kwargs: Any) -> FitSet: ...
    @overload
    def __call__(self, table: T, *, sheet: str | int | None, **kwargs: Any) -> F: ...


class _Decorator[**P](Protocol):
    def __call__[T, F](
        self, function: Callable[Concatenate[T, ...], F], /
    ) -> FitFunction[T, P, F]: ...


class _RecordDecorator[**P](Protocol):
    def __call__[R](self, function: Callable[..., R], /) -> Callable[P, R]: ...


def expose_record[**P](record_type: Callable[P, object]) -> _RecordDecorator[P]:
    """Give `function(**keywords)` the signature and numpydoc parameters of a record."""
    fields = list_option_fields(cast(type, record_type))
    kinds = inspect.signature(record_type).parameters
    signature = inspect.Signature(
        [_build_parameter(field).replace(kind=kinds[field.name].kind) for field in fields]
    )

    def decorate(function: Any) -> Any:
        @wraps(function)
        def call_with_keywords(*arguments: Any, **keywords: Any) -> Any:
            return function(**signature.bind(*arguments, **keywords).arguments)

        summary, *rest = _split_docstring(function)
        parameters = "\n".join(["Parameters\n----------", *map(_document_parameter, fields)])
        call_with_keywords.__doc__ = "\n\n".join([summary, parameters, *rest])
        cast(Any, call_with_keywords).__signature__ = signature
        return call_with_keywords

    return decorate


def expose_options[**P](options_type: Callable[P, Options]) -> _Decorator[P]:
    """Give `fit_<name>(table, **keywords)` the signature and numpydoc parameters of its options."""
    fields = _list_keywords(cast(type, options_type))

    def decorate(function: Any) -> Any:
        table, _ = (signature := inspect.signature(function)).parameters.values()
        table = table.replace(annotation=table.empty)
        function.__signature__ = signature.replace(
            parameters=[table, *map(_build_parameter, fields)]
        )
        summary, *rest = _split_docstring(function)
        parameters = "\n".join([_TABLE_PARAMETER, *map(_document_parameter, fields)])
        results = _RESULTS.format(result=signature.return_annotation.__name__)
        function.__doc__ = "\n\n".join([summary, parameters, results, *rest])
        return function

    return decorate


def run_analysis[F: Fit[Any, Any, Any]](
    fit_type: type[F], table: TableSource, keywords: Mapping[str, Any]
) -> F:
    """Validate the arguments and read the table; then fit it or, with `by`, each of its groups."""
    analysis = fit_type.analysis
    fields = _list_keywords(analysis.options_type)
    for name in keywords.keys() - {field.name for field in fields}:
        raise TypeError(f"fit_{analysis.name}() got an unexpected keyword argument {name!r}")
    for name in (f.name for f in fields if f.default is MISSING and f.name not in keywords):
        raise TypeError(f"fit_{analysis.name}() is missing the keyword argument {name!r}")
    remaining = dict(keywords)
    sheet = _extract_record(SourceOptions, remaining).sheet
    grouping = _extract_record(GroupOptions, remaining)
    options = analysis.options_type.from_keywords(remaining)
    by = [] if grouping.by is None else [grouping.by]
    source = load_table(
        table,
        [*options.list_columns(), *by],
        labels=[*options.list_columns("label"), *by],
        dose_columns=options.list_columns("dose"),
        count_columns=options.list_columns("count"),
        rate_columns=options.list_columns("rate"),
        group_columns=by,
        default_count_column=options.default_count_column,
        sheet=None if sheet is None else str(sheet),
    )
    if grouping.by is None:
        return create_fit(fit_type, source, options.ensure_seed())
    from pywrap.workflow.scheduler import fit_groups

    return cast(F, fit_groups(fit_type, source, options, grouping))  # see FitFunction's overloads


def _split_docstring(function: Any) -> list[str]:
    return re.split(r"\n\n(?=[\w ]+\n-{4,}\n)", inspect.getdoc(function) or "")


def _list_keywords(options_type: type) -> list[OptionField]:
    return [f for t in (options_type, SourceOptions, GroupOptions) for f in list_option_fields(t)]


def _extract_record[R](record_type: type[R], keywords: dict[str, Any]) -> R:
    values = {}
    for field in list_option_fields(record_type):
        value = keywords.pop(field.name, None)
        values[field.name] = value.item() if hasattr(value, "dtype") else value
        validate_value(field, values[field.name])
    return record_type(**values)


def _build_parameter(field: OptionField) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.default is MISSING else field.default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=field.annotation
    )


def _document_parameter(field: OptionField) -> str:
    kind = " or ".join(re.sub(r"(\w+\.)+", "", inspect.formatannotation(t)) for t in field.types)
    if field.option.choices is not None:
        kind = "{" + ", ".join(map(repr, field.option.choices)) + "}"
    if field.default is not MISSING:
        kind += ", optional" if field.default in (None, ()) else f", default {field.default!r}"
    text = textwrap.fill(field.option.help, 76, initial_indent="    ", subsequent_indent="    ")
    return f"{field.name} : {kind}\n{text}"
