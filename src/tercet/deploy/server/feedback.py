"""True labels, as POST /feedback takes them."""

import math
from typing import Any

from tercet.core.errors import DataError, listing, suggestion
from tercet.model.model import Model
from tercet.model.task import Task
from tercet.tables.cells import CellReader
from tercet.tables.options import Spelling
from tercet.tables.records import RecordError, RecordReader
from tercet.tables.schema import Schema


def labels_in(items: list[Any], model: Model) -> list[tuple[str, str, Any]]:
    """Return (id, target, label) for each label, in the type that the model predicts."""
    tasks, labels = {head.task.target: head.task for head in model.heads}, []
    for at, item in enumerate(items):
        fields = item if isinstance(item, dict) else {}
        if not isinstance(fields.get("id"), str):
            raise RecordError(f"Record {at} needs an 'id', as /predict gave it.", at, "id")
        given = fields.get("label")
        if len(tasks) == 1 and not isinstance(given, dict):
            given = dict.fromkeys(tasks, given)
        try:
            if not (isinstance(given, dict) and given):
                raise DataError(f"'label' must be an object with some of {listing(tasks)}.")
            for target, label in given.items():
                if target not in tasks:
                    raise DataError(f"There is no target {target!r}. {suggestion(target, tasks)}")
                typed = _typed(label, tasks[target], model.spelling, fields.get("new") is True)
                labels.append((fields["id"], target, typed))
        except DataError as error:
            cause = str(error).removeprefix("Record 0: ")
            raise RecordError(f"Record {at}: {cause}", at, "label") from None
    return labels


def _typed(label: Any, task: Task, spelling: Spelling, may_be_new: bool) -> Any:
    if task.kind == "regression":
        reader = RecordReader(Schema((task.column,)), spelling)
        if not math.isnan(number := reader.values_of_rows([[label]]).matrix.item()):
            return number
    elif text := (cells := CellReader(task.column, spelling)).text(label):
        found = task.position_of(text)
        if (position := cells.category(text) if found is None else found) >= 0:
            return task.classes.item(int(position))
        if may_be_new:
            return text
        raise DataError(
            f"The 'label' {listing([label])} is none of the classes {listing(task.labels, 8)}. "
            'To record a new class, add "new": true.'
        )
    raise DataError("'label' is missing or empty.")
