"""MkDocs hooks that write the manual's reference from the code, so that nothing can be missing.

The Python reference has every name in the `__init__.pyi` stubs, and the command-line page has
every command and option of the Typer app.
"""

import ast
import html
import inspect
import re
from collections import defaultdict
from pathlib import Path

import typer
from mkdocs.structure.files import File

from tercet import cli
from tercet.cli import options

SOURCE = Path(__file__).parents[1] / "src"

# A name goes on the first page that lists its package, or one around that.
_PAGES = {
    "Commands and models": "api model workflow tables core",
    "Boosting, trees and rules": "learners.boosting learners.trees learners.rules learners.logic",
    "Linear and generative models": "learners.linear learners.bayes",
    "Kernels, neighbours and networks": "learners.svm learners.neighbors learners.neural",
    "Clusters, maps and densities": "learners.clustering learners.embedding learners.density",
    "Anomalies, few labels and streams": (
        "learners.anomaly learners.semi_supervised learners.online"
    ),
    "Graphical models": "learners.graphical",
    "Ensembles, tuning and encoding": "learners",
    "Objectives": "objectives",
    "Optimizers": "optimizers",
    "Metrics": "metrics",
    "Plots": "plots",
    "Deep learning": "deep",
    "Reinforcement learning": "reinforcement",
}
# These are not exported, but their docstrings describe the parameters that their subclasses share.
_BASES = {
    "Optimizers": ["optimizers.black_box.BlackBox", "optimizers.first_order.FirstOrder"],
    "Deep learning": [
        "deep.base.DeepEstimator",
        "deep.generative.GenerativeNetwork",
        "deep.supervised.SupervisedNetwork",
    ],
}


def _exports():
    """Yield the package that each public name is imported from, and the path of its definition."""
    for stub in sorted(SOURCE.glob("**/__init__.pyi")):
        package = ".".join(stub.parent.relative_to(SOURCE).parts)
        for line in ast.parse(stub.read_text(encoding="utf-8")).body:
            if isinstance(line, ast.ImportFrom) and line.module:
                yield from (
                    (package, f"{package}.{line.module}.{name.name}") for name in line.names
                )


def _page_of(path):
    for title, packages in _PAGES.items():
        if any(path.startswith(f"tercet.{package}.") for package in packages.split()):
            return title
    raise LookupError(f"No page of the reference takes {path}. Add its package to _PAGES.")


def _file_name(title):
    return re.sub(r"\W+", "-", title.lower()) + ".md"


def _reference():
    """Map the name of each file of the Python reference to its text."""
    paths, packages = defaultdict(list), {}
    for package, path in _exports():
        paths[_page_of(path)].append(path)
        packages[_page_of(path)] = package
    pages, index = {}, "# Python reference\n\nEvery public name, from its docstring.\n"
    for title in _PAGES:
        source = f"Import these from `{packages[title]}`."
        listed = sorted(paths[title], key=lambda path: path.rpartition(".")[2].lower())
        bases = [f"tercet.{path}" for path in _BASES.get(title, [])]
        entries = "".join(f"\n::: {path}\n" for path in listed + bases)
        pages[_file_name(title)] = f"# {title}\n\n{source}\n{entries}"
        links = ", ".join(f"[`{path.rpartition('.')[2]}`][{path}]" for path in listed)
        index += f"\n## [{title}]({_file_name(title)})\n\n{links}\n"
    return {"index.md": index, **pages}


def _commands():
    """Describe each command. The options for reading a table, which most share, come once."""
    shared = set(inspect.signature(options.reads_tables(lambda **reading: None)).parameters)
    reading, text = {}, ""
    for name, command in typer.main.get_command(cli.app).commands.items():
        usage, rows = f"tercet {name}", []
        reads_tables = shared <= {parameter.name for parameter in command.params}
        for parameter in command.params:
            words = " / ".join(parameter.opts + parameter.secondary_opts)
            if parameter.param_type_name == "argument":
                words = parameter.metavar
            elif not parameter.is_flag:
                words += f" {parameter.metavar}"
            row = f"| `{words}` | {html.escape(parameter.help)} |\n"
            if parameter.required:
                usage += f" {words}"
            if reads_tables and parameter.name in shared:
                reading[parameter.name] = row
            else:
                rows.append(row)
        text += f"\n## tercet {name}\n\n{command.help}\n\n```text\n{usage}\n```\n"
        text += _table(rows)
        if reads_tables:
            text += "\nIt also takes the [options for reading a table](#reading-a-table).\n"
    about = "[Tables](tables.md#options) says when you need these."
    return f"{text}\n## Reading a table\n\n{about}\n{_table(reading.values())}"


def _table(rows):
    return f"\n| Argument or option | Meaning |\n| --- | --- |\n{''.join(rows)}" if rows else ""


def on_config(config):
    pages = [{title: f"reference/{_file_name(title)}"} for title in _PAGES]
    reference = next(section["Reference"] for section in config.nav if "Reference" in section)
    reference.insert(1, {"Python": ["reference/index.md", *pages]})


def on_files(files, config):
    for name, text in _reference().items():
        files.append(File.generated(config, f"reference/{name}", content=text))


def on_page_markdown(markdown, page, **_):
    return markdown + _commands() if page.file.src_uri == "cli.md" else markdown
