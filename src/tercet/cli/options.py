"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tercet.core.errors import ParameterError


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


File = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="CSV, TSV, Excel, Parquet or JSON Lines; - is standard input."
    ),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A model.tercet from train.")]

Overwrite = Annotated[bool, option("Replace the model in FOLDER.", None, "--overwrite")]
Seed = Annotated[int | None, option("The seed of every random choice. Default: 0.", "N")]
Jobs = Annotated[int | None, option("Threads. Default: one for each core.", "N")]
Cluster = Annotated[
    str | None, option("A Dask scheduler, or local:N to start N workers here.", "ADDRESS")
]
Insecure = Annotated[bool, option("Allow a remote scheduler with no TLS.", None, "--insecure")]

Task = Annotated[
    str | None,
    option("binary, multiclass or regression. Default: from the target.", "TASK", "--task"),
]
Ignore = Annotated[list[str] | None, option("Leave a column out. May be repeated.", "COLUMN")]
Keep = Annotated[list[str] | None, option("Keep a column that a check would leave out.", "COLUMN")]
Group = Annotated[
    str | None, option("Rows that share this column's value belong together.", "COLUMN")
]
TimeColumn = Annotated[
    str | None, option("Test on the latest rows. 'row' is the file's order.", "COLUMN")
]
Weight = Annotated[str | None, option("How much each row counts.", "COLUMN")]

Encoding = Annotated[str | None, option("The text encoding, such as cp1252.", "NAME")]
_READING = {
    "sheet": Annotated[str | None, option("The Excel sheet, by name or from 1.", "NAME")],
    "encoding": Encoding,
    "separator": Annotated[
        str | None, option("The character between cells, or 'tab'.", "CHARACTER")
    ],
    "header": Annotated[
        bool | None, option("Whether the file names its columns.", None, "--header/--no-header")
    ],
    "decimal": Annotated[str | None, option("The decimal mark: . or ,", "MARK")],
    "day_first": Annotated[
        bool | None, option("How to read 01/02/2024.", None, "--day-first/--month-first")
    ],
}
Types = Annotated[
    list[str] | None,
    option("Read a column as number, category, date or text.", "COLUMN=KIND", "--type"),
]


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a table, which it takes as `**reading`."""
    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _READING.items()
    ]
    command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    command.__annotations__ |= _READING
    return command


def keywords(parameters: dict[str, Any]) -> dict[str, Any]:
    """Turn a command's parameters into its function's, leaving out those that were not given."""
    flat = parameters | {"reading": None} | parameters.get("reading", {})
    given = {name: value for name, value in flat.items() if value is not None}
    if "types" in given:
        if wrong := [pair for pair in given["types"] if "=" not in pair]:
            raise ParameterError(
                f"--type takes COLUMN=KIND, such as zip=category, not {wrong[0]!r}."
            )
        given["types"] = dict(pair.rsplit("=", 1) for pair in given["types"])
    return given
