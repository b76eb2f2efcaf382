import socket

import pytest
from fastapi import Request
from fastapi.testclient import TestClient

from vlssl import VlsslError
from vlssl.web.access import Access
from vlssl.web.server import listen, make_app

TOKEN = "t" * 16


def client(access, address="http://127.0.0.1:8000"):
    """In this process: no request leaves it, whatever its Host."""
    app = make_app("test", access, "base.css", max_bytes=10)

    @app.post("/echo")
    async def echo(request: Request, times: int = 1):
        if (body := await request.body()) == b"refuse":
            raise VlsslError("No <b>\udcff.")
        return len(body) // times

    return TestClient(app, address, raise_server_exceptions=False)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "LOCALHOST:9", "origin": "http://LOCALHOST:9"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"origin": "https://proxy.test"}, 200),
        ({"host": "proxy.test"}, 200),
        ({"host": "other.test"}, 403),
        ({"host": "localhost.other.test"}, 403),
        ({"host": "192.0.2.1"}, 403),
        ({"host": "["}, 403),
        ({"origin": "http://127.0.0.1:8001"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_host_and_origin(headers, status):
    answer = client(Access(names=("proxy.test",))).post("/echo", headers=headers)
    assert answer.status_code == status and "default-src 'self'" in answer.headers["content-security-policy"]


def test_the_token_comes_in_a_header_or_in_the_address():
    program = client(Access(TOKEN), "http://192.0.2.1:8000")
    for path in ("/openapi.json", "/openapi.json?token=", "/openapi.json?token=é", "/staticx", "/unknown"):
        assert program.get(path, headers={"authorization": "Bearer x"}).status_code == 401
    assert program.post("/echo", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert program.get(f"/openapi.json?token={TOKEN}").status_code == 200
    assert program.post(f"/echo?token={TOKEN}", headers={"origin": "http://192.0.2.1:9"}).status_code == 403


def test_the_page_itself_needs_no_token_and_sets_no_cookie():
    browser = client(Access(TOKEN))
    assert browser.get("/static/dom.js").headers["content-type"].startswith("text/javascript")
    assert browser.get("/?token=of-an-earlier-start").url == "http://127.0.0.1:8000/"
    assert browser.get(f"/?token={TOKEN}").status_code == 200
    assert not browser.cookies and browser.post("/echo").status_code == 401


def test_every_error_is_json():
    program = client(Access())
    for answer, status, words in [
        (program.post("/echo", content=b"refuse"), 400, "No <b>\\udcff."),
        (program.post("/echo", content=b"x" * 11), 413, "larger than"),
        (program.post("/echo", content=iter([b"x" * 6] * 2)), 413, "larger than"),
        (program.post("/echo?times=x"), 422, "query.times"),
        (program.post("/echo?times=0"), 500, "ZeroDivisionError"),
        (program.get("/static/%2e%2e/server.py"), 404, "Not Found"),
    ]:
        assert answer.status_code == status and words in answer.json()["error"]
    assert program.post("/echo", content=b"x" * 10).json() == 10


def test_a_port_in_use_and_bad_settings(monkeypatch):
    with listen("127.0.0.1", 0) as first:
        port = first.listener.getsockname()[1]
        assert first.url == f"http://127.0.0.1:{port}/" and first.access == Access()
        with pytest.raises(VlsslError, match="in use"), listen("127.0.0.1", port):
            pass
        with listen("127.0.0.1", port, or_any=True) as second:
            assert second.url != first.url
    for token, port, names in [("short", 0, []), ("", 70000, []), ("", 0, ["http://a"])]:
        monkeypatch.setenv("VLSSL_TOKEN", token)
        with pytest.raises(VlsslError), listen("127.0.0.1", port, names):
            pass


@pytest.mark.parametrize("host", ["0.0.0.0", "192.0.2.1"])
def test_any_other_address_gets_a_token(monkeypatch, host):
    class Unbound(socket.socket):
        def getsockname(self):
            return host, 8000

    monkeypatch.setattr(socket, "create_server", lambda *_, **__: Unbound())
    with listen(host, 8000) as one, listen(host, 8000) as other:
        assert len(one.access.token) == 32 and one.url.endswith(one.access.token) and one.url != other.url
