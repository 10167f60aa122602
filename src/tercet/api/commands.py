"""The command line that makes a model again."""

import os
import shlex
from collections.abc import Sequence
from typing import Any


def command_line(
    verb: str, table: Any, targets: Sequence[str], *option_sets: Any, test: Any = None
) -> str:
    """Each set of options is a dataclass. Those left at their defaults are not written."""

    def path(source: Any) -> str:
        return os.fspath(source) if isinstance(source, str | os.PathLike) else "TABLE"

    words = [
        "tercet",
        verb,
        path(table),
        *(word for name in targets for word in ("--target", name)),
    ]
    words += [] if test is None else ["--test", path(test)]
    opposites = {"header": "--no-header", "day_first": "--month-first", "adapt": "--no-adapt"}
    for options in option_sets:
        for name, usual in vars(type(options)()).items():
            flag, value = f"--{name.replace('_', '-')}", getattr(options, name)
            if name == "costs" and not (value is None or isinstance(value, str | os.PathLike)):
                rows = getattr(value, "costs", value)
                value = ";".join(",".join(map(str, row)) for row in rows)
            if value == usual and name != "seed":
                continue
            if name == "types":
                words += [
                    word for pair in value.items() for word in ("--type", "{}={}".format(*pair))
                ]
            elif isinstance(value, bool) and name != "positive":
                words.append(flag if value else opposites[name])
            else:
                words += [
                    word
                    for each in (value if isinstance(value, tuple) else [value])
                    for word in (flag, str(each))
                ]
    return shlex.join(words)
