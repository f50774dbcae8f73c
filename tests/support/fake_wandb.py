"""A fake W&B server on loopback, and an independent reader of the client's offline log."""

import gzip
import json
import os
import re
import struct
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import quote, unquote

from wandb.proto.wandb_internal_pb2 import Record

from benchmarks.tracking.wandb_internals import stop_service

BLOCK_SIZE, HEADER_SIZE = 32768, 7
API_KEY = "k" * 40


def read_log_records(path):
    """Yield the records of the log file `path`, which has LevelDB's log format."""
    data, position, pending = path.read_bytes(), HEADER_SIZE, b""
    while position + HEADER_SIZE <= len(data):
        if BLOCK_SIZE - position % BLOCK_SIZE < HEADER_SIZE:
            position += BLOCK_SIZE - position % BLOCK_SIZE
            continue
        _, length, chunk_type = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER_SIZE : position + HEADER_SIZE + length]
        position += HEADER_SIZE + length
        if chunk_type in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def parse_record_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@dataclass
class ServerRun:
    entity: str
    project: str
    id: str
    fields: dict = field(default_factory=dict)
    """The latest non-null value of each upsertBucket variable."""
    lines: dict = field(default_factory=dict)
    """History lines by the offset that the client sent."""
    summary: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def config(self):
        return {key: item["value"] for key, item in json.loads(self.fields.get("config", "{}")).items()}

    def list_steps(self, key):
        rows = (json.loads(line) for _, line in sorted(self.lines.items()))
        return [row["trainer/global_step"] for row in rows if key in row]

    def list_images(self):
        return [name for name in self.files if name.endswith((".png", ".gif"))]

    def append_stream(self, request):
        files = request.get("files", {})
        history = files.get("wandb-history.jsonl", {"content": [], "offset": 0})
        self.lines |= dict(enumerate(history["content"], history["offset"]))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            self.summary = json.loads(line)
        if request.get("complete"):
            self.exit_code = request.get("exitcode", 0)

    def to_graphql(self):
        lines = [line for _, line in sorted(self.lines.items())]
        files = [{"node": {"name": name, "sizeBytes": len(data)}} for name, data in self.files.items()]
        return {
            "id": f"{self.entity}/{self.project}/{self.id}",
            "name": self.id,
            "displayName": self.fields.get("displayName"),
            "project": {"name": self.project, "entity": {"name": self.entity}},
            "group": self.fields.get("groupName"),
            "projectId": "1",
            "state": "running" if self.exit_code is None else "finished",
            "config": self.fields.get("config", "{}"),
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(self.summary),
            "history": lines,
            "historyLineCount": len(lines),
            "historyTail": json.dumps(lines[-1:]),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "eventsTail": "[]",
            "fileCount": len(files),
            "files": {"edges": files, "pageInfo": {"hasNextPage": False}},
        }


class RequestError(Exception):
    """An HTTP status and its message."""


class FakeWandbServer(ThreadingHTTPServer):
    """Stores runs by entity, project and id. The login's default entity is `me`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.views, self.deleted_paths, self.request_bodies = {}, {}, set(), []
        self.status, self.accepts_files = 200, True
        self.deleted_run_status = 410
        """Some servers respond with 409, which the client retries until its init timeout."""
        self.reject_request = lambda path: False
        """Requests for which this returns True get status 400, which the client does not retry."""
        self.stall_request = lambda path: True
        """Selects the requests that block while `responding` is clear."""
        self.responding = threading.Event()
        self.responding.set()

    def handle_error(self, *_):
        """Ignore the broken connections of killed clients."""

    def get_only_run(self):
        (run,) = self.runs.values()
        return run

    def delete_run(self, run):
        """Deletion is soft: queries no longer return the run, and its id stays reserved."""
        del self.runs[path := (run.entity, run.project, run.id)]
        self.deleted_paths.add(path)

    def get_run(self, path):
        if (path := tuple(path)) not in self.runs:
            raise RequestError(404, "run not found")
        return self.runs[path]

    def handle_request_body(self, path, body):
        self.request_bodies.append(body)
        if self.status != 200 or self.reject_request(path):
            raise RequestError(400 if self.status == 200 else self.status, "rejected")
        segments = path.split("/")
        if path.endswith("file_stream"):
            self.get_run(segments[2:5]).append_stream(json.loads(body))
        elif path.startswith("/storage/"):
            self.get_run(segments[2:5]).files[unquote("/".join(segments[5:]))] = body
        elif path.endswith("graphql"):
            request = json.loads(body)
            return {"data": self.execute_graphql(request["query"], request.get("variables") or {})}
        return {}

    def execute_graphql(self, query, variables):
        if "upsertView" in query:  # a view that is saved without its id is a new one, whatever its name
            view_id = variables.get("id") or str(len(self.views) + 1)
            self.views[view_id] = self.views.get(view_id, {}) | variables | {"id": view_id}
            self.views[view_id]["updatedAt"] = "2026-01-01T00:00:00"
            return {"upsertView": {"view": self.views[view_id]}}
        if "allViews" in query:
            views = [view for view in self.views.values() if view["name"] == variables["viewName"]]
            return {"project": {"allViews": {"edges": [{"node": view} for view in views]}}}
        if "upsertBucket" in query:
            return {"upsertBucket": {"bucket": self.upsert_run(variables).to_graphql()}}
        path = variables.get("entity") or "me", variables.get("project"), variables.get("name")
        if "createRunFiles" in query:
            prefix = f"{self.url}/storage/{path[0]}/{path[1]}/{variables['run']}"
            files = [{"name": name, "uploadUrl": f"{prefix}/{quote(name)}"} for name in variables["files"]]
            response = {"runID": variables["run"], "uploadHeaders": [], "files": files}
            return {"createRunFiles": response if self.accepts_files else None}
        if re.search(r"(run|bucket)\(name: ?\$name", query):
            run = self.runs[path].to_graphql() if path in self.runs else None
            project = {"name": path[1], "entity": {"name": path[0]}}
            return {"project": project | {"run": run}, "model": project | {"bucket": run}}
        return {
            "viewer": {"id": "1", "entity": "me", "username": "me"},
            "project": None,
            "createArtifact": {"artifact": {"id": "1", "state": "COMMITTED"}},
        }

    def upsert_run(self, variables):
        if variables.get("id"):
            path = tuple(variables["id"].split("/"))
        else:
            path = variables.get("entity") or "me", variables["project"], variables["name"]
        if path in self.deleted_paths:
            message = f"run {path[2]} was previously created and deleted; try a new run id"
            raise RequestError(self.deleted_run_status, message)
        run = self.runs.setdefault(path, ServerRun(*path))
        run.fields |= {key: value for key, value in variables.items() if value is not None}
        return run


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if self.server.stall_request(self.path):
            self.server.responding.wait()
        try:
            status, response = 200, self.server.handle_request_body(self.path, body)
        except RequestError as error:
            status, response = error.args[0], {"errors": [{"message": error.args[1]}]}
        content = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_PUT(self):
        self.do_POST()

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_fake_wandb(monkeypatch):
    """Start a fake server, and log the W&B client in to it."""
    server = FakeWandbServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.05")
    try:
        yield server
    finally:
        server.responding.set()
        server.shutdown()


@contextmanager
def serve_in_process_client(monkeypatch):
    """`serve_fake_wandb` for a client in this process, whose environment and arguments the client changes."""
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    with serve_fake_wandb(monkeypatch) as server, mock.patch.dict(os.environ, WANDB_ERROR_REPORTING="false"):
        try:
            yield server
        finally:
            server.responding.set()
            stop_service()
