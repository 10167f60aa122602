"""A model as one ONNX graph. It needs the extra `onnx`.

Each file translates one kind of part, and keeps to that part's own order of operations wherever
rounding could send a row to the other side of a threshold.
"""

import os

# Unless it is told this before its import, onnxruntime reports its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
