"""Reaching a cluster, or starting one on this machine."""

import contextlib
import importlib.metadata
import ipaddress
import logging
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any
from unittest import mock

import dask
from distributed import Client, LocalCluster
from distributed.client import FutureCancelledError
from distributed.comm import get_address_host, parse_address
from distributed.comm.core import CommClosedError

from tercet.core.errors import ClusterError, ParameterError
from tercet.core.pool import thread_count

logger = logging.getLogger(__name__)

_CONNECT_SECONDS, _WORKER_SECONDS = 5, 60
_LOOPBACK = "127.0.0.1"
# The terminal sends Ctrl-C to the workers too, and it is for this process to say what follows.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
_LOCAL_SETTINGS = {
    # No status pages: the scheduler and each worker would serve them even with no dashboard.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.worker.multiprocessing-method": "spawn",  # Polars deadlocks after a fork
}


@contextlib.contextmanager
def connected(cluster: Any, insecure: bool = False) -> Iterator[Client]:
    """Take a client, a scheduler's address, or "local:N" or "local:N:MEMORY" for new workers."""
    with contextlib.ExitStack() as stack:
        if isinstance(cluster, Client):
            client = cluster
            _expect_privacy(client.scheduler.address, insecure)
        elif not isinstance(cluster, str):
            raise ParameterError(f"cluster must be a Dask client or an address, got {cluster!r}.")
        elif cluster.partition(":")[0] == "local":
            client = stack.enter_context(_local_workers(cluster))
        else:
            client = stack.enter_context(_client_of(cluster, insecure))
        expect_same_tercet(client)
        try:
            yield client
        except (CommClosedError, FutureCancelledError):
            raise ClusterError("The connection to the scheduler was lost.") from None


@contextlib.contextmanager
def _local_workers(wanted: str) -> Iterator[Client]:
    found = re.fullmatch(r"local:([1-9]\d{0,2})(?::(\d+(?:\.\d+)?[MGT]i?B))?", wanted)
    if not found:
        raise ParameterError(
            f"--cluster {wanted} should be local:N for N workers, from 1 to 999, or local:N:4GB to "
            "limit each one's memory too."
        )
    n_workers = int(found[1])
    logger.info("Starting the workers")
    with (
        dask.config.set(_LOCAL_SETTINGS),
        # A spawned worker would run the user's script again, unless `__main__` has this name.
        mock.patch.object(
            sys.modules["__main__"], "__spec__", ModuleSpec("__main__", None), create=True
        ),
        tempfile.TemporaryDirectory(prefix="tercet-workers-", ignore_cleanup_errors=True) as spill,
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=max(1, thread_count() // n_workers),
            memory_limit=found[2] or "auto",
            host=_LOOPBACK,
            protocol="tls",
            security=True,  # a key for this run, or any user of the machine could run code as ours
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
            worker_dashboard_address=None,
            local_directory=spill,
            preload=[_IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
        ) as workers,
        Client(workers, direct_to_workers=True, set_as_default=False) as client,
    ):
        yield client


def _client_of(address: str, insecure: bool) -> Client:
    _expect_privacy(address, insecure)
    if address.startswith("tls:") and not dask.config.get("distributed.comm.tls.ca-file"):
        raise ClusterError(
            f"{address} needs certificates, and Dask's settings name none. Set "
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE, and the client's certificate and key."
        )
    client = Client.__new__(Client)
    try:
        Client.__init__(client, address, timeout=_CONNECT_SECONDS, set_as_default=False)
        return client
    except (OSError, TypeError, ValueError) as error:
        # Left to the collector, a half-made client can deadlock the start of the next one.
        client.__del__()
        raise ClusterError(
            f"No scheduler answers at {address} ({str(error).rstrip('.')}). Check that "
            f"`dask scheduler` runs there, and that both sides agree on TLS and its certificates."
        ) from None


def _expect_privacy(address: str, insecure: bool) -> None:
    try:
        scheme, host = parse_address(address)[0], get_address_host(address)
    except ValueError:
        raise ParameterError(
            f"--cluster {address} is no address. Give tls://HOST:PORT, or local:N for N workers."
        ) from None
    if not (insecure or scheme in ("tls", "wss", "inproc") or _is_loopback(host)):
        raise ClusterError(
            f"{address} has no TLS, so anyone on the way could read your rows and run code here. "
            "Use a tls:// address, or pass --insecure if you trust the whole network."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def expect_same_tercet(client: Client) -> None:
    """Wait for a worker. Refuse a cluster on which a task would fail, or give another result."""

    def installed() -> str | None:  # sent by value, since a worker may have no Tercet to import
        return next(
            (each.version for each in importlib.metadata.distributions(name="tercet")), None
        )

    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        raise ClusterError(
            f"No worker joined {client.scheduler.address} in {_WORKER_SECONDS} s. Start one with "
            "`dask worker`."
        ) from None
    versions = {"The scheduler": client.run_on_scheduler(installed)}
    workers = client.run(installed, on_error="ignore")
    versions |= {f"The worker at {address}": version for address, version in workers.items()}
    own = installed()
    for who, version in versions.items():
        if version != own:
            raise ClusterError(
                f"{who} has {f'Tercet {version}' if version else 'no Tercet'}, and this is Tercet "
                f"{own}. Install the same version everywhere."
            )
