"""The options `cluster` and `insecure`. With no cluster, Dask is not imported."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tercet.core.crew import working_with


@contextlib.contextmanager
def on_cluster(cluster: Any, insecure: bool) -> Iterator[Any]:
    """Yield the Dask client, or None. A search inside the block runs its fits on the workers."""
    if cluster is None:
        yield None
        return
    from tercet.cluster.connection import connected
    from tercet.cluster.crew import ClusterCrew

    with connected(cluster, insecure) as client:
        workers = ClusterCrew(client)
        workers.import_ahead("tercet.workflow.bench")
        with working_with(workers):
            yield client
