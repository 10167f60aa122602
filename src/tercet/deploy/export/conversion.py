"""Building the graph, and running it in onnxruntime against the original."""

import importlib
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import onnx
import onnxruntime

from tercet.core.arrays import Array, Mask, Matrix
from tercet.core.errors import counted
from tercet.core.pool import thread_count
from tercet.deploy.export.graph import ExportError, Graph
from tercet.deploy.export.heads import exported_labels
from tercet.deploy.export.inputs import ROWS, add_inputs, feed_of, input_names
from tercet.deploy.export.subjects import Subject
from tercet.representations.network import Network
from tercet.tables.schema import Values

for _family in ("calibration", "kernels", "linear", "neighbors", "networks", "posteriors", "trees"):
    importlib.import_module(f"{__package__}.{_family}")  # each registers with `scores_of`

_MADE_UP_ROWS = 1000
_MOST_CHECKED_ROWS = 20_000
# Of a probability, or of the range of the predicted numbers. Networks compute in float32.
_TOLERANCE, _NETWORK_TOLERANCE = 1e-8, 1e-4


@dataclass(frozen=True)
class Exported:
    """What an ONNX file takes and gives, and how closely it agreed with the original."""

    inputs: list[str]
    outputs: list[str]
    n_bytes: int
    n_checked_rows: int
    largest_difference: float  # in a probability, or as a share of the predicted numbers' range
    n_borderline_rows: int  # so near a threshold that rounding changed a label or an interval
    holds_training_rows: bool


def converted(subject: Subject, given: Matrix | None) -> tuple[bytes, Exported]:
    """Return the file's content, once it has agreed with the original on these rows and others."""
    content, names = _serialized(subject)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count(), 3
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    parts = subject.representations()
    has_network = any(isinstance(getattr(part, "inner", part), Network) for part in parts)
    tables = {"made-up rows": subject.made_up(_MADE_UP_ROWS)}
    if given is not None and len(given):
        tables["rows of the table"] = given[:: -(-len(given) // _MOST_CHECKED_ROWS)]
    largest, n_borderline = 0.0, 0
    for what, rows in tables.items():
        values = _feedable(Values(subject.schema, rows))
        exported = dict(zip(names, session.run(None, feed_of(values)), strict=True))
        tolerance = _NETWORK_TOLERANCE if has_network else _TOLERANCE
        difference, is_borderline = _compared(subject, values, exported, tolerance, what)
        largest, n_borderline = max(largest, difference), n_borderline + int(is_borderline.sum())
    return content, Exported(
        input_names(subject.schema),
        list(names.values()),
        len(content),
        sum(map(len, tables.values())),
        largest,
        n_borderline,
        any(getattr(part, "holds_training_rows", False) for part in parts),
    )


def _serialized(subject: Subject) -> tuple[bytes, dict[str, str]]:
    """Return the file, and each output's name in it, which may not be an input's."""
    inputs, prefix, names = set(input_names(subject.schema)), "_", dict[str, str]()
    while any(name.startswith(prefix) for name in inputs):
        prefix += "_"
    graph = Graph(prefix)
    tensors = subject.tensors(add_inputs(graph, subject.schema))
    examples = subject.arrays(Values(subject.schema, subject.made_up(2)))
    for part, tensor in tensors.items():
        names[part] = part
        while names[part] in inputs:
            names[part] = f"output_{names[part]}"
        graph.output(names[part], tensor, [ROWS, *examples[part].shape[1:]])
    facts = {f"{names[part]}.{key}": fact for (part, key), fact in subject.metadata().items()}
    model = graph.model(metadata.version("tercet"), facts)
    try:
        content: bytes = model.SerializeToString()
        onnx.checker.check_model(content)
    except Exception as error:  # protobuf has errors of its own for a graph of over 2 GB
        raise ExportError(f"The model does not make a valid ONNX file: {error}") from error
    return content, names


def _feedable(values: Values) -> Values:
    """Where an empty string is a level, as it can be in an estimator, no input means a gap."""
    matrix = values.matrix.copy()
    for at, column in enumerate([] if values.schema.is_numeric else values.schema.columns):
        if "" in column.levels:
            matrix[np.isnan(matrix[:, at]), at] = column.levels.index("")
    return Values(values.schema, matrix)


def _compared(
    subject: Subject, values: Values, exported: dict[str, Array], tolerance: float, what: str
) -> tuple[float, Mask]:
    """Return the largest difference, and the rows whose decisions differ through it alone."""
    decisions = subject.decisions(exported)
    largest, is_borderline = 0.0, np.zeros(len(values), bool)
    for name, wanted in subject.arrays(values).items():
        differences = _differences(exported[name], wanted, name)
        if name in decisions:
            follows = _differences(exported[name], decisions[name], name) <= _TOLERANCE
            is_excused = follows & (differences > tolerance)
            differences[is_excused], is_borderline = 0, is_borderline | is_excused
        if len(wrong := np.flatnonzero(differences > tolerance)):
            row = wrong[differences[wrong].argmax()]
            raise ExportError(
                f"In onnxruntime {onnxruntime.__version__}, {name!r} differs from the model's on "
                f"{len(wrong):,} of {counted(len(values), what, what)}, such as "
                f"{exported[name][row]} for {wanted[row]}. No file was written."
            )
        largest = max(largest, float(differences.max()))
    return largest, is_borderline


def _differences(found: Array, wanted: Array, name: str) -> Array:
    """Return each row's largest difference, as a share of the range. Other labels differ by 1."""
    if found.dtype.kind != "f":
        return np.asarray(found != exported_labels(wanted), np.float64)
    wanted = np.asarray(wanted, np.float64)
    known = wanted[np.isfinite(wanted)]
    # Nearly constant predictions still have rounding errors in proportion to their size.
    size = float(np.ptp(known) + 1e-6 * np.abs(known).max()) if len(known) else 0.0
    with np.errstate(invalid="ignore"):
        gaps = np.abs(found - wanted) / (1.0 if name.startswith("probabilities") else size or 1.0)
    gaps[(found == wanted) | (np.isnan(found) & np.isnan(wanted))] = 0
    return np.asarray(np.nan_to_num(gaps, nan=np.inf).reshape(len(gaps), -1).max(axis=1))
