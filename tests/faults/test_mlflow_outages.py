"""Training does not wait on an MLflow server, here a stand-in on the loopback interface."""

import http.server
import json
import threading
import time

import pytest
from support import logged

RUN = {"info": {"run_id": "r1", "experiment_id": "1", "lifecycle_stage": "active"}, "data": {}}
EXPERIMENT = {"experiment_id": "1", "name": "seedbed"}
STALL_SECONDS = 20


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        is_down = server.fault and (server.from_start or "metrics" in body)
        if is_down and server.fault == "hang":
            server.released.wait(STALL_SECONDS)
        if not is_down:
            server.metrics += body.get("metrics", [])
            server.states += [body["status"]] if "status" in body else []
        reply = json.dumps({"run": RUN, "run_info": RUN["info"], "experiment": EXPERIMENT}).encode()
        self.send_response(503 if is_down and not server.released.is_set() else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # 12 s, so that a failure is quick.
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.metrics, server.states, server.released = [], [], threading.Event()
        uri = f"http://ann:hunter2@127.0.0.1:{server.server_port}"
        server.callback = f"callbacks=[{{type: mlflow, tracking_uri: '{uri}'}}]"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.mark.parametrize(("fault", "from_start"), [(503, False), (503, True), ("hang", True)])
def test_training_does_not_wait_for_the_server(train, server, caplog, fault, from_start):
    server.fault, server.from_start, times = fault, from_start, []
    run = train(server.callback, "train.steps=2", on_step=lambda _: times.append(time.monotonic()))
    assert time.monotonic() - times[0] < 10
    assert run.status["state"] == "finished"
    assert "MLflow did not receive the whole log" in caplog.text
    assert "hunter2" not in caplog.text


def test_the_same_command_sends_what_the_server_missed(train, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    server.fault, server.from_start = 503, False
    train(server.callback)
    server.fault = None
    run = train(server.callback)
    received = [(int(x["step"]), x["value"]) for x in server.metrics if x["key"] == "train/loss"]
    assert received == [(row["step"], row["loss"]) for row in logged(run.path, "train")]
    assert server.states[-1] == "FINISHED"
