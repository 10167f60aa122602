import socket
import subprocess
import sys

import dask
import httpx
import psutil
import pytest
from distributed import Client, LocalCluster, Security

import tercet
from tercet.cluster.connection import _expect_privacy, connected


def own_workers(**options):
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", **quiet, **options)


def using(keys):
    own = {"cert": keys.tls_client_cert, "key": keys.tls_client_key}
    settings = {"ca-file": keys.tls_ca_file, "client": own}
    return dask.config.set({f"distributed.comm.tls.{key}": part for key, part in settings.items()})


def test_our_own_cluster_listens_on_loopback_alone_and_serves_no_page(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    found = [each for process in processes for each in process.net_connections()]
    listening = [each.laddr for each in found if each.status == psutil.CONN_LISTEN]
    assert len(listening) >= 3
    assert {address.ip for address in listening} == {"127.0.0.1"}
    port = client.scheduler_info()["services"]["dashboard"]  # Dask opens it with or without pages
    for page in ("status", "health", "info/main/workers.html", "json/identity.json"):
        assert httpx.get(f"http://127.0.0.1:{port}/{page}", trust_env=False).status_code == 404


def test_our_own_cluster_takes_no_client_without_its_key(client, monkeypatch):
    monkeypatch.setattr("tercet.cluster.connection._CONNECT_SECONDS", 1)
    address = client.scheduler.address
    assert address.startswith("tls://127.0.0.1:")
    with using(Security.temporary()), pytest.raises(tercet.ClusterError, match="No scheduler"):
        connected(address).__enter__()


UNGUARDED_SCRIPT = """
import os, signal
from tercet.cluster.connection import connected

with connected("local:1:1GB") as client:
    (pid,) = client.run(os.getpid).values()
    os.kill(pid, signal.SIGINT)
    (worker,) = client.scheduler_info()["workers"].values()
    print(pid, client.submit(os.getpid).result(), worker["memory_limit"])
"""


def test_our_own_workers_run_no_script_again_outlast_ctrl_c_and_stop_with_the_block(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    pid, pid_after, memory = map(int, printed.split())
    assert (pid_after, memory) == (pid, 10**9)
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize("address", ["tcp://192.0.2.1:8786", "scheduler.example:8786"])
def test_a_remote_address_needs_tls_or_a_waiver(address):
    with pytest.raises(tercet.ClusterError, match=r"no TLS.*--insecure"):
        _expect_privacy(address, insecure=False)
    _expect_privacy(address, insecure=True)
    _expect_privacy(f"tls://{address.removeprefix('tcp://')}", insecure=False)


@pytest.mark.parametrize("wrong", ["local", "local:0", "local:two", "local:2:lots", "nowhere", 3])
def test_what_is_no_cluster_is_refused(wrong, penguins):
    with pytest.raises(tercet.ParameterError, match=r"local:N|Dask client"):
        tercet.train(penguins, "species", cluster=wrong)


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("tercet.cluster.connection._CONNECT_SECONDS", 0.3)
    with socket.socket() as held:  # bound and not listening, so it refuses
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(tercet.ClusterError, match=f"No scheduler answers at {address}"):
            connected(address).__enter__()


def test_a_worker_with_another_version_is_named(client, tmp_path):
    (tmp_path / "tercet-99.0.dist-info").mkdir()
    (tmp_path / "tercet-99.0.dist-info" / "METADATA").write_text("Name: tercet\nVersion: 99.0\n")
    worker = min(client.nthreads())
    client.run(lambda: sys.path.insert(0, str(tmp_path)), workers=[worker])
    try:
        with pytest.raises(tercet.ClusterError, match=f"{worker} has Tercet 99.0"):
            connected(client).__enter__()
    finally:
        client.run(lambda: sys.path.pop(0), workers=[worker])


def test_a_tls_address_takes_its_certificates_from_dasks_settings():
    keys = Security.temporary()
    with own_workers(processes=False, protocol="tls", security=keys) as workers:
        with pytest.raises(tercet.ClusterError, match="certificates"):
            connected(workers.scheduler_address).__enter__()
        with using(keys), connected(workers.scheduler_address) as client:
            assert isinstance(client, Client)
            assert client.submit(abs, -3).result() == 3


def test_the_default_imports_no_dask():
    check = "import sys, tercet.api.training; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
