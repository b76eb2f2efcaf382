"""`vlssl serve` in a real process, under load and while it is stopped."""

import http.client
import json
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from served import FORM_HEADERS, HELD, form, png, serve, upload, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def begin(served, body, sent_bytes=None):
    """Send a request, or its start. Like urllib, it reads nothing meanwhile and asks to close afterwards."""
    connection = http.client.HTTPConnection("127.0.0.1", served.port, timeout=300)
    headers = FORM_HEADERS | {"connection": "close", "content-length": str(len(body))}
    connection.request("POST", "/predict", body[:sent_bytes], headers)
    return connection


def answer(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def padded(name, megabytes):
    return "files", (name, png("blue") + bytes(int(megabytes * 1e6)))


def test_clients_with_more_large_files_than_can_be_open_get_200_or_503(served_folder, tmp_path):
    """The three requests that are accepted hold 150 files at once, and the process may open 100."""
    body = form([padded(f"{HELD}{number}.png", 1.1) for number in range(50)])
    with (
        serve(served_folder, tmp_path, "--max-waiting", 3, open_files=100) as served,
        ThreadPoolExecutor(5) as clients,
    ):
        connections = list(clients.map(lambda _: begin(served, body), range(5)))
        served.release()
        answers = list(map(answer, connections))
    assert Counter(status for status, _ in answers) == {200: 3, 503: 2}
    for status, content in answers:
        if status == 200:
            assert [entry["label"] for entry in content] == ["blue"] * 50
        else:
            assert "busy" in content["error"]
    assert "Traceback" not in served.log.read_text()


def test_a_refusal_reaches_a_client_that_is_still_sending(served_folder, tmp_path):
    with serve(served_folder, tmp_path, "--max-megabytes", 30) as served:
        assert answer(begin(served, form([padded("large.png", 31)])))[0] == 413
        assert answer(begin(served, form([("file", padded("a.png", 29)[1])])))[0] == 422


def test_sigterm_lets_requests_finish(served_folder, tmp_path):
    body = form(upload("green"))
    with serve(served_folder, tmp_path, finishing_seconds=300) as served:
        classifying, uploading = begin(served, form([padded(HELD, 0)])), begin(served, body, 50)
        wait_until(lambda: served.waiting() == 2)
        served.process.terminate()
        wait_until(lambda: served.waiting() is None)
        uploading.send(body[50:])
        served.release()
        assert [answer(each)[1][0]["label"] for each in (classifying, uploading)] == ["blue", "green"]
        wait_until(lambda: not served.process.is_alive())


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_requests_that_cannot_finish_in_time_get_503_as_json(served_folder, tmp_path, stop):
    body = form([padded(HELD, 20)])
    with serve(served_folder, tmp_path) as served:
        *whole, uploading = (begin(served, body, sent) for sent in (None, None, None, 50))
        wait_until(lambda: served.waiting() == 4)
        os.kill(served.process.pid, stop)
        answers = list(map(answer, whole))
        uploading.send(body[50:])
        for status, content in [*answers, answer(uploading)]:
            assert status == 503 and "stopping" in content["error"]
        served.release()
        wait_until(lambda: not served.process.is_alive())
    assert served.log.read_text().splitlines()[-1].startswith("From a program")  # and nothing since
