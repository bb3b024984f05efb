"""The command's arguments, generated from the options records."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Sequence
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import pywrap
from pywrap.analyses.factorial.planning.options import DesignOptions, PowerOptions
from pywrap.api.registry import ANALYSES, get_options_type
from pywrap.core.options import (
    GroupOptions,
    OptionField,
    Options,
    SamplerSettings,
    SourceOptions,
    list_option_fields,
)


def parse_arguments(argv: Sequence[str]) -> dict[str, Any]:
    """An option that is not given is omitted, so that the function's default holds."""
    return vars(build_parser(argv[0] if argv else None).parse_args(argv))


def build_parser(selected_command: str | None) -> ArgumentParser:
    """Only the selected analysis is imported, which keeps `pywrap --help` quick."""
    parser = ArgumentParser(
        prog="pywrap",
        description="Bayesian answers to questions about counts.",
        epilog="Exit status: 0 answered, 2 bad input, 3 the sampler's checks failed, 1 all else.",
        suggest_on_error=True,
    )
    parser.add_argument("--version", action="version", version=f"pywrap {pywrap.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in ANALYSES.items():
        command = commands.add_parser(
            name, help=summary, description=summary, argument_default=SUPPRESS
        )
        if name == selected_command:
            _add_analysis_arguments(command, get_options_type(name))

    summary = "Plan an experiment: its run sheet, aliases and power."
    _add_design_arguments(
        commands.add_parser("design", help=summary, description=summary, argument_default=SUPPRESS)
    )
    demo = commands.add_parser("demo", help="run the four case studies")
    demo.add_argument(
        "--out", type=_parse_path, default="results", metavar="DIR", help="default: results"
    )
    _add_overwrite(demo)
    commands.add_parser("setup", help="install the toolchain and compile every program now")
    stan = commands.add_parser("stan", help="write out the Stan programs, with example data")
    stan.add_argument("directory", type=_parse_path, metavar="DIR")
    return parser


def _add_analysis_arguments(command: ArgumentParser, options_type: type[Options]) -> None:
    command.add_argument(
        "file", metavar="FILE", help="CSV, TSV, text, Excel or Parquet; - for standard input"
    )
    common, grouping, sampler = map(
        command.add_argument_group, ("every analysis", "many fits", "sampler")
    )
    for field in list_option_fields(options_type):
        is_common = field.name in Options.__annotations__
        is_sampler = field.name in SamplerSettings.__annotations__
        _add_option(sampler if is_sampler else common if is_common else command, field)
    for group, record_type in ((common, SourceOptions), (grouping, GroupOptions)):
        for field in list_option_fields(record_type):
            _add_option(group, field)
    common.add_argument(
        "--out",
        type=_parse_path,
        metavar="DIR",
        help="Write the report, tables, figures and saved fit.",
    )
    _add_overwrite(common)
    common.add_argument("--json", action="store_true", help="Print only JSON.")
    grouping.add_argument("--scheduler", metavar="ADDRESS", help="With by: a Dask scheduler.")


def _add_design_arguments(command: ArgumentParser) -> None:
    factors, *other_fields = list_option_fields(DesignOptions)
    command.add_argument(
        "--factors",
        nargs="+",
        action="extend",
        required=True,
        metavar="NAME=LOW,HIGH",
        help=factors.option.help,
    )
    for field in other_fields:
        _add_option(command, field)
    power, output = map(command.add_argument_group, ("power", "output"))
    for field in list_option_fields(PowerOptions):
        _add_option(power, field)
    output.add_argument(
        "--out", type=_parse_path, metavar="FILE", help="Write the run sheet, as .csv or .xlsx."
    )
    output.add_argument("--overwrite", action="store_true", help="Let --out replace a file.")
    output.add_argument("--json", action="store_true", help="Print only JSON.")


def _add_overwrite(group: Any) -> None:
    help_text = "Let --out replace files that pywrap did not write."
    group.add_argument("--overwrite", action="store_true", help=help_text)


def _add_option(group: Any, field: OptionField) -> None:
    option = field.option
    if not option.in_command:
        return
    has_default = field.default not in (MISSING, None, ()) and field.name != "prior"
    help_text = option.help + (f" Default: {field.default}." if has_default else "")
    keywords: dict[str, Any] = {"required": field.default is MISSING}
    if field.types == [bool]:
        keywords["action"] = BooleanOptionalAction
    elif field.name == "prior":
        keywords |= {"action": "append", "metavar": "PRIOR"}
    elif field.item_type is not None:
        item = option.metavar or _choose_metavar(field, field.item_type)
        keywords |= {"type": _create_list_parser(field.item_type), "metavar": f"{item}[,{item}]"}
    elif option.choices is not None:
        keywords["choices"] = list(option.choices)
    else:
        value_type = next(t for t in (str, float, int) if t in field.types)
        metavar = option.metavar or _choose_metavar(field, value_type)
        keywords |= {"type": value_type, "metavar": metavar}
    name = field.name.replace("_", "-")
    is_switch = bool in field.types and len(field.types) > 1  # it takes False or another value
    if is_switch and option.choices is not None:
        choices = [choice for choice in option.choices if choice not in ("True", "False")]
        keywords |= {"nargs": "?", "const": True, "choices": choices}
    group.add_argument(f"--{name}", help=help_text.replace("%", "%%"), **keywords)
    if is_switch:
        keywords = {"dest": field.name, "action": "store_const", "const": False}
        group.add_argument(f"--no-{name}", help=f"Turn {field.name} off.", **keywords)


def _choose_metavar(field: OptionField, value_type: type) -> str:
    return "C" if field.option.role else {int: "N", float: "X"}.get(value_type, "NAME")


def _create_list_parser(item_type: type) -> Callable[[str], list[Any]]:
    def parse_list(text: str) -> list[Any]:
        return [item_type(item.strip()) for item in text.split(",") if item.strip()]

    parse_list.__name__ = "comma-separated"  # argparse prints "invalid <name> value"
    return parse_list


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()  # a shell does not expand --out=~/results
