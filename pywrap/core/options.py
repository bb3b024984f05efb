"""The arguments of a call, declared once.

An analysis subclasses `Options` with one annotated field for each keyword. The signature and
docstring of its `fit_` function, the command's options, the validation of values, the list of
named columns and the saved call are all derived from those fields.
"""

import json
import os
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    Self,
    TypedDict,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from pywrap.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# What the columns that an option names hold. A "label" is read as typed. A "factor" is a number
# or a word whose spellings are merged. In a "covariate", each distinct word is a category.
# docs/input.md says how a "count", a "rate" and a "dose" differ from any other "number".
type Role = Literal["number", "count", "rate", "dose", "label", "factor", "covariate"]


@dataclass(frozen=True)
class Option:
    """The metadata of one field, given as `Annotated[type, Option(...)]`."""

    help: str  # complete sentences, for both the docstring and --help
    role: Role | None = None  # set if the value names one or several columns
    choices: Collection[str] | None = None  # compared as text, so 10 matches "10"
    bounds: tuple[float, float] | None = None  # inclusive for an int, exclusive for a float
    metavar: str | None = None
    in_command: bool = True


@dataclass(frozen=True)
class OptionField:
    """One field of an options record, with its annotation resolved."""

    name: str
    annotation: Any
    default: Any  # dataclasses.MISSING if the argument is required
    option: Option

    @property
    def types(self) -> list[Any]:
        """The members of the annotation's union, other than None."""
        is_union = isinstance(self.annotation, UnionType)
        members = get_args(self.annotation) if is_union else [self.annotation]
        return [member for member in members if member is not NoneType]

    @property
    def item_type(self) -> Any:
        """The type of the elements if a sequence is accepted, else None."""
        return next((get_args(t)[0] for t in self.types if get_origin(t) is Sequence), None)


class SamplerSettings(TypedDict, total=False):
    """Keyword arguments of CmdStanPy's `sample`."""

    chains: int
    parallel_chains: int
    iter_warmup: int
    iter_sampling: int
    thin: int
    adapt_engaged: bool
    adapt_delta: float
    adapt_init_phase: int
    adapt_metric_window: int
    adapt_step_size: int
    max_treedepth: int
    metric: str
    inv_metric: Any
    step_size: Any
    inits: Any
    sig_figs: int
    fixed_param: bool


_ITERATIONS = (1, 1_000_000)
_PASSED_TO_STAN = Option("As in CmdStanPy.", in_command=False)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments that every fit takes. Values must be representable in JSON."""

    prior: Annotated[
        str | Mapping[str, str],
        Option(
            '"default", "vague", or a distribution for each parameter named, such as '
            "normal(0, 1). In the command, repeat --prior 'NAME=DISTRIBUTION'."
        ),
    ] = "default"
    level: Annotated[
        float, Option("The probability within each equal-tailed interval.", bounds=(0, 1))
    ] = 0.95
    seed: Annotated[
        int | None,
        Option("The same seed gives the same answer. Drawn if not given.", bounds=(0, 2**31 - 1)),
    ] = None
    chains: Annotated[int | None, Option("Markov chains; 4 if not given.", bounds=(1, 256))] = None
    iter_warmup: Annotated[
        int | None, Option("Warm-up iterations in each chain.", bounds=(0, 1_000_000))
    ] = None
    iter_sampling: Annotated[
        int | None, Option("Retained iterations in each chain.", bounds=_ITERATIONS)
    ] = None
    adapt_delta: Annotated[float | None, Option("The target acceptance rate.", bounds=(0, 1))] = (
        None
    )
    max_treedepth: Annotated[int | None, Option("The maximum tree depth.", bounds=(1, 20))] = None
    parallel_chains: Annotated[int | None, replace(_PASSED_TO_STAN, bounds=(1, 256))] = None
    thin: Annotated[int | None, replace(_PASSED_TO_STAN, bounds=(1, 1000))] = None
    metric: Annotated[
        str | None, replace(_PASSED_TO_STAN, choices=("diag_e", "dense_e", "unit_e"))
    ] = None
    inv_metric: Annotated[Any, _PASSED_TO_STAN] = None
    step_size: Annotated[float | Sequence[float] | None, _PASSED_TO_STAN] = None
    inits: Annotated[Any, _PASSED_TO_STAN] = None
    sig_figs: Annotated[int | None, replace(_PASSED_TO_STAN, bounds=(1, 18))] = None
    adapt_engaged: Annotated[bool | None, _PASSED_TO_STAN] = None
    adapt_init_phase: Annotated[int | None, _PASSED_TO_STAN] = None
    adapt_metric_window: Annotated[int | None, _PASSED_TO_STAN] = None
    adapt_step_size: Annotated[int | None, _PASSED_TO_STAN] = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Validated options, with the types that a saved call has: every sequence is a tuple.

        An option that accepts `Sequence[str]` is always a tuple, or None if not given.
        """
        return cls(**normalize_keywords(cls, keywords))

    def to_keywords(self) -> dict[str, Any]:
        """Every argument, defaults included, so that a later default cannot alter a saved call."""
        return {field.name: getattr(self, field.name) for field in list_option_fields(type(self))}

    def list_columns(self, *roles: Role) -> list[str]:
        """The columns that the call names in these roles, or in any role."""
        named = (
            getattr(self, field.name)
            for field in list_option_fields(type(self))
            if field.option.role and (not roles or field.option.role in roles)
        )
        groups = ([value] if isinstance(value, str) else value or () for value in named)
        return [name for group in groups for name in group]

    def select_columns(self, table: pd.DataFrame) -> list[str]:
        """The columns of `table` that the fit uses. A saved fit holds no others."""
        return self.list_columns()

    @property
    def default_count_column(self) -> str | None:
        """The name to read as counts, if the call may omit its column of counts."""
        return None

    @property
    def uses_index(self) -> bool:
        """Whether a frame's index labels the results. Otherwise a saved fit omits it."""
        return False

    def get_sampler_settings(self) -> SamplerSettings:
        """The sampler settings that the call gives."""
        given = {name: getattr(self, name, None) for name in SamplerSettings.__annotations__}
        return cast(
            SamplerSettings,
            {k: list(v) if isinstance(v, tuple) else v for k, v in given.items() if v is not None},
        )

    def ensure_seed(self) -> Self:
        """These options with a seed, drawn if necessary, so that the fit can be repeated."""
        return self if self.seed is not None else replace(self, seed=secrets.randbelow(10**9))


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """The arguments that say where the table is. They are not part of a saved call."""

    sheet: Annotated[
        str | int | None, Option("The sheet of a workbook, if several hold the named columns.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    """The arguments that fit each group of a table separately."""

    by: Annotated[str | None, Option("Fit each group of this column separately.", "label")] = None
    workers: Annotated[
        int | None, Option("With by: worker processes; all cores if not given.", bounds=(1, 10_000))
    ] = None
    client: Annotated[Any, Option("With by: a Dask client.", in_command=False)] = None
    checkpoint: Annotated[
        str | os.PathLike[str] | None,
        Option("With by: a directory from which an interrupted run resumes.", in_command=False),
    ] = None


def list_option_fields(record_type: type) -> list[OptionField]:
    """A record's fields: the analysis's own first, then those of `Options`."""
    return _resolve_fields(record_type)


@cache
def _resolve_fields(record_type: type) -> list[OptionField]:
    hints = get_type_hints(record_type, include_extras=True)
    return [
        OptionField(field.name, annotation, field.default, option)
        for field in sorted(fields(record_type), key=lambda f: f.name in Options.__annotations__)
        for annotation, option in [get_args(hints[field.name])]
    ]


def normalize_keywords(record_type: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the arguments of a record, and convert them to the types that JSON restores."""
    values: dict[str, Any] = json.loads(json.dumps(dict(keywords), default=_convert_to_json))
    for field in list_option_fields(record_type):
        if field.name in values:
            values[field.name] = _normalize_value(field, values[field.name])
    return values


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError unless the argument `name` is one of `choices`."""
    if str(value) not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def validate_value(field: OptionField, value: Any) -> None:
    """Raise InputError unless `value` has the field's type, choices and bounds."""
    if field.annotation is Any or (value is None and NoneType in get_args(field.annotation)):
        return
    if field.option.choices is not None:
        for item in value if field.item_type and isinstance(value, tuple) else [value]:
            validate_choice(field.name, item, field.option.choices)
    if not any(_has_type(value, member) for member in field.types):
        expected = " or ".join(map(_describe_type, field.types))
        raise InputError(f"{field.name} must be {expected}, got {value!r}.")
    if field.option.bounds is not None:
        low, high = field.option.bounds
        for item in value if isinstance(value, tuple) else [value]:
            if not (low <= item <= high if field.types == [int] else low < item < high):
                raise InputError(f"{field.name} must be between {low} and {high}, got {item!r}.")


def _normalize_value(field: OptionField, value: Any) -> Any:
    if field.option.role and isinstance(value, int | float) and not isinstance(value, bool):
        value = str(value)  # a frame's column labels may be numbers
    if isinstance(value, list):
        value = tuple(map(str, value) if field.option.role else value)
    elif field.item_type is str and isinstance(value, str):
        value = (value,)
    elif field.types == [str] and isinstance(value, int | float):
        value = str(value)  # a label such as reference=2
    elif field.types == [bool] and value in (0, 1):
        value = bool(value)
    if value is None and field.default is not MISSING:
        return field.default
    validate_value(field, value)
    return value


def _has_type(value: Any, annotation: Any) -> bool:
    if get_origin(annotation) is Sequence:
        return isinstance(value, tuple) and all(_has_type(v, *get_args(annotation)) for v in value)
    if isinstance(value, bool):
        return annotation is bool
    return isinstance(
        value, int | float if annotation is float else get_origin(annotation) or annotation
    )


def _describe_type(annotation: Any) -> str:
    if get_origin(annotation) is Sequence:
        return "a list of numbers" if get_args(annotation)[0] is not str else "a list of names"
    names = {str: "text", int: "an integer", float: "a number", bool: "True or False"}
    return names.get(annotation, "a mapping" if get_origin(annotation) is Mapping else "a path")


def _convert_to_json(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays, and pandas' series and indexes
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection):
        return list(value)
    raise InputError(f"An argument must be text, a number or a list of them, got {value!r}.")
