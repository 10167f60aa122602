"""The fixed table of what a model file may hold.

A file names a kind but not its module, so a class may move. Its name and fields are the format.
"""

import importlib
from typing import Any

_RECORDS_BY_MODULE = {
    "model.model": "Model Member",
    "model.results": "Score Trial",
    "tables.schema": "Column Schema",
    "tables.encoding": "Encoding",
    "tables.options": "Spelling",
    "representations.trees": "TreeEnsemble",
    "representations.hyperplane": "Hyperplane",
}
KINDS = {name: module for module, names in _RECORDS_BY_MODULE.items() for name in names.split()}
# The exported classes are kinds too. Listing them imports none of them.
KINDS |= {
    name: package
    for package in ("", "objectives", "optimizers")
    for name in importlib.import_module(f"tercet.{package}".rstrip(".")).__all__
    if name[0].isupper()
}


def class_of(kind: str) -> Any:
    return getattr(importlib.import_module(f"tercet.{KINDS[kind]}".rstrip(".")), kind)
