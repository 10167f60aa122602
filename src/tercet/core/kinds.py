"""The fixed table of what a model file may hold.

A file names a kind but not its module, so a class may move. Its name and fields are the format.
"""

import importlib
from typing import Any

_NAMES_BY_MODULE = {
    "model.model": "Model Member",
    "model.results": "Score Trial",
    "tables.schema": "Column Schema",
    "tables.encoding": "Encoding",
    "representations.trees": "TreeEnsemble",
    "representations.hyperplane": "Hyperplane",
    "objectives": "Objective AbsoluteError Huber LogLoss Poisson Quantile SquaredError L2",
    "learners.boosting.estimators": "BoostedTreesClassifier BoostedTreesRegressor",
}
KINDS = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


def class_of(kind: str) -> Any:
    return getattr(importlib.import_module(f"tercet.{KINDS[kind]}"), kind)
