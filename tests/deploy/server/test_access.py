"""Who is let in, and how much they may send. Each server here is the test's own, on loopback."""

import socket

import pytest

import tercet
from tercet import ParameterError
from tercet.deploy.server.access import token_from

TOKEN = "a-token-for-this-test"


def test_with_a_token_only_probes_and_the_empty_page_are_open(start, record, tmp_path):
    client = start(token=TOKEN, log=tmp_path / "log")
    for path in ("/health", "/v2/health/live", "/v2/health/ready", "/", "/try.js"):
        reply = client.get(path)
        assert (reply.status_code, "basic" in reply.text) == (200, False)
    for path in ("/openapi.json", "/metrics", "/v2", "/v2/models/model", "/health/", "/feedback"):
        assert client.get(path).status_code == 401
    for given, status in [
        ("", 401),
        ("Bearer", 401),
        (f"Bearer {TOKEN[:-1]}", 401),
        (f"Basic {TOKEN}", 401),
        (b"Bearer \xe9", 401),
        (f"bearer {TOKEN}", 200),
    ]:
        headers = {"authorization": given, "host": "behind-a-proxy.test"}
        assert client.post("/predict", json=[record], headers=headers).status_code == status


def test_with_no_token_a_web_page_cannot_use_it(start, record):
    client = start()
    port = client.base_url.port
    for headers, status in [
        ({"host": f"rebound.test:{port}"}, 403),
        ({"host": f"localhost.rebound.test:{port}"}, 403),
        ({"origin": "https://site.test"}, 403),
        ({"origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": f"http://127.0.0.1:{port}"}, 200),
        ({"host": f"localhost:{port}", "origin": f"http://localhost:{port}"}, 200),
        ({"host": f"[::1]:{port}"}, 200),
    ]:
        reply = client.post("/predict", json=[record], headers=headers)
        assert reply.status_code == status, headers
        assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 1001\r\n\r\n",
        b"Content-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + (b"200\r\n" + b" " * 512 + b"\r\n") * 2,
    ],
    ids=["declared", "expecting", "chunked"],
)
def test_an_oversized_body_is_refused_before_its_end_is_sent(start, rest):
    client = start(most_bytes=1000)
    with socket.create_connection(("127.0.0.1", client.base_url.port), 300) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\n" + rest)
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    assert client.post("/predict", content=iter([b"[", b" " * 998, b"]"])).status_code == 200
    assert "1,000 bytes" in client.post("/predict", content=b" " * 10**7).json()["error"]


def test_a_body_that_stalls_is_given_up(start, monkeypatch):
    monkeypatch.setattr("tercet.deploy.server.messages._BODY_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", start().base_url.port), 300) as connection:
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n["
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 408")


def test_the_token_comes_from_a_file_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("TERCET_TOKEN", raising=False)
    assert token_from(None) is None
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n", encoding="utf-8")
    monkeypatch.setenv("TERCET_TOKEN", TOKEN.upper())
    assert (token_from(tmp_path / "token"), token_from(None)) == (TOKEN, TOKEN.upper())
    for weak in ("", "short"):  # an unset shell variable must not leave the server open
        monkeypatch.setenv("TERCET_TOKEN", weak)
        with pytest.raises(ParameterError, match="16 or more"):
            token_from(None)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_beyond_loopback_it_opens_no_socket_without_a_token(path, host, monkeypatch):
    monkeypatch.delenv("TERCET_TOKEN", raising=False)
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("A socket was opened."))
    with pytest.raises(ParameterError, match="needs a token"):
        tercet.serve(path, host=host, port=0)


def test_faults_at_the_start_are_named(start, path, tmp_path):
    taken = start().base_url.port
    tercet.save(tercet.Ridge().fit([[0], [1]], [0, 1]), tmp_path / "ridge")
    for model, options, message in [
        (path, {"port": taken}, "Choose another --host or --port"),
        (path, {"port": 70_000}, "--port must be"),
        (path, {"name": "a/b"}, "--name takes"),
        (path, {"token_file": tmp_path / "none"}, "Cannot read --token-file"),
        (path, {"log": path}, "file is not a database"),
        (path, {"log": tmp_path / "no" / "log"}, "Cannot write the log"),
        (tmp_path / "none", {}, "There is no model file"),
        (tmp_path / "ridge", {}, "holds a Ridge"),
    ]:
        with pytest.raises(tercet.TercetError, match=message):
            tercet.serve(model, **{"port": 0} | options)
    assert isinstance(tercet.load(path), tercet.Model)
