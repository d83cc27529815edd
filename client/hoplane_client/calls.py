"""Everything about a call but the sending, which is all that sync and async differ in."""

import math
import os
import re
import string
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, SupportsIndex, TypeAlias
from urllib.parse import quote

import httpx

from hoplane_client import schemas
from hoplane_client.encoding import as_json, id_list, plain, with_column_names
from hoplane_client.errors import HoplaneClientError, InvalidRequest, RequestTooLarge
from hoplane_client.schemas import Answer, FeedbackResult, NodeId, Output, Tier, UpdateResult
from hoplane_client.sending import Call, Reply, send
from hoplane_client.splitting import in_parts

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = 30.0
DEFAULT_RETRIES = 5
KEY_VARIABLE = "HOPLANE_API_KEY"

_PRINTABLE = string.punctuation.replace("%", "")
_ROLLOUT_SECONDS = 600
_FEEDBACK_NODES = 1_000

Nodes: TypeAlias = Iterable[SupportsIndex | str]
Edges: TypeAlias = Iterable[Sequence[SupportsIndex | str]]
GivenNodes: TypeAlias = Iterable[Mapping[str, Any]]
Tolerance: TypeAlias = Tier | float
Preference: TypeAlias = Literal["accuracy", "speed"]


class Calls:
    """The calls of one server."""

    def __init__(
        self, url: str, model: str | None, api_key: str | None, timeout: float, retries: int
    ) -> None:
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a finite number of seconds above 0, not {timeout}")
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, as in {DEFAULT_URL}")
        self._url, self._model = url.rstrip("/"), model
        self._timeout, self._retries = timeout, max(retries, 0)
        self._headers = {"Content-Type": "application/json"}
        if key := (os.environ.get(KEY_VARIABLE, "") if api_key is None else api_key).strip():
            if not re.fullmatch("[!-~]+", key):  # httpx's own message would quote it
                raise ValueError("the API key has a space or another character that no key has")
            self._headers["Authorization"] = f"Bearer {key}"
        self._written: dict[str, int] = {}
        self._recording = threading.Lock()
        self._parsed: dict[str, httpx.URL] = {}

    def predict(
        self,
        nodes: Nodes,
        tolerance: Tolerance | None,
        variant: str | None,
        prefer: Preference | None,
        deadline_ms: float | None,
        outputs: Iterable[Output],
        new_nodes: GivenNodes,
        new_edges: Edges,
        min_graph_version: int,
        model: str | None,
    ) -> Call[Answer]:
        if isinstance(outputs, str):
            raise InvalidRequest("outputs must be a list, not one string")
        if deadline_ms is not None and not 0 < deadline_ms < math.inf:
            raise InvalidRequest(f"deadline_ms must be a finite number above 0, not {deadline_ms}")
        due = math.inf if deadline_ms is None else time.monotonic() + deadline_ms / 1e3
        path = self._model_path(model)
        rest = as_json(outputs=outputs, new_nodes=with_column_names(new_nodes), new_edges=new_edges)
        version = max(min_graph_version, self._written.get(path, 0))

        def ask(part: list[NodeId], first: Answer | None, is_bounded: bool) -> Call[Answer]:
            body = b"%b,%b" % (as_json(nodes=part)[:-1], rest[1:])
            if len(body) > schemas.MAX_BODY_BYTES:
                raise RequestTooLarge(f"a request may hold {schemas.MAX_BODY_BYTES:,} bytes")
            unsaid = "exact" if first and not variant else None  # a pin alone admits any loss
            bound = unsaid if tolerance is None else tolerance
            named = {
                schemas.TOLERANCE_HEADER: bound if is_bounded else None,
                schemas.VARIANT_HEADER: variant or (first and first.variant),
                schemas.PREFER_HEADER: prefer,
                schemas.MIN_VERSION_HEADER: version or None,
            }
            headers = {k: quote(str(v), safe="+") for k, v in named.items() if v is not None}
            return self._send("POST", f"{path}/predict", Answer, headers, body, due)

        return in_parts(id_list(nodes), ask)

    def update(
        self,
        upsert_nodes: GivenNodes,
        add_edges: Edges,
        remove_edges: Edges,
        remove_nodes: Nodes,
        key: str | None,
        model: str | None,
    ) -> Call[UpdateResult]:
        """From then on, predictions ask for at least its version."""
        path = self._model_path(model)
        with _keyed(key) as header:
            body = as_json(
                upsert_nodes=with_column_names(upsert_nodes),
                add_edges=add_edges,
                remove_edges=remove_edges,
                remove_nodes=remove_nodes,
            )
            headers = {schemas.KEY_HEADER: header}
            result = yield from self._send("POST", f"{path}/updates", UpdateResult, headers, body)
        with self._recording:
            self._written[path] = max(result.graph_version, self._written.get(path, 0))
        return result

    def feedback(
        self,
        nodes: Nodes,
        labels: Iterable[Any],
        representative: bool,
        key: str | None,
        model: str | None,
    ) -> Call[FeedbackResult]:
        ids, truth, path = id_list(nodes), plain(labels), self._model_path(model)
        if len(ids) != len(truth):
            raise InvalidRequest(f"there are {len(ids)} nodes, but {len(truth)} labels")
        with _keyed(key) as header:
            for start in range(0, len(ids) or 1, _FEEDBACK_NODES):
                part = slice(start, start + _FEEDBACK_NODES)
                body = as_json(nodes=ids[part], labels=truth[part], representative=representative)
                headers = {schemas.KEY_HEADER: f"{header}+{start}" if start else header}
                if version := self._written.get(path):
                    headers[schemas.MIN_VERSION_HEADER] = str(version)
                try:
                    yield from self._send("POST", f"{path}/feedback", FeedbackResult, headers, body)
                except HoplaneClientError as error:
                    if start:
                        error.args = (
                            f"the first {start:,} labels are stored; in the rest, {error}",
                        )
                    raise
        return FeedbackResult(labelled_nodes=len(set(map(str, ids))), representative=representative)

    def roll_out(
        self, bundle: str | os.PathLike[str], model: str | None
    ) -> Call[schemas.RolloutResult]:
        path, body = self._model_path(model), as_json(bundle=os.fspath(bundle))
        seconds = max(self._timeout, _ROLLOUT_SECONDS)
        return self._send("PUT", path, schemas.RolloutResult, {}, body, seconds=seconds)

    def report(self, model: str | None) -> Call[schemas.ModelReport]:
        return self._send("GET", self._model_path(model), schemas.ModelReport, {})

    def models(self) -> Call[list[schemas.ModelSummary]]:
        return (yield from self._send("GET", "/v1/models", schemas.ModelList, {})).models

    def ready(self) -> Call[bool]:
        outcome = yield self._request("GET", "/readyz", {}, None, self._timeout)
        return isinstance(outcome, httpx.Response) and outcome.is_success

    def _model_path(self, model: str | None) -> str:
        if not (name := model or self._model):
            raise InvalidRequest("name a model: pass model= to the client or to this call")
        return "/v1/models/" + quote(name, safe="").replace(".", "%2E")

    def _send(
        self,
        method: str,
        path: str,
        reply: type[Reply],
        headers: dict[str, str],
        body: bytes | None = None,
        deadline: float = math.inf,
        seconds: float | None = None,
    ) -> Call[Reply]:
        def build(left: float) -> httpx.Request:
            if deadline < math.inf:
                headers[schemas.DEADLINE_HEADER] = f"{max(1e3 * left, 0.001):.3f}"
            return self._request(method, path, headers, body, left)

        due = min(time.monotonic() + (seconds or self._timeout), deadline)
        return send(build, reply, due, self._retries)

    def _request(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None, seconds: float
    ) -> httpx.Request:
        if path not in self._parsed:  # parsing a URL costs as much as scoring a node
            self._parsed[path] = httpx.URL(self._url + path)
        timeout = dict.fromkeys(("connect", "read", "write", "pool"), seconds)
        return httpx.Request(
            method,
            self._parsed[path],
            headers=self._headers | headers,
            content=body,
            extensions={"timeout": timeout},
        )


@contextmanager
def _keyed(given: str | None) -> Iterator[str]:
    key = given or uuid.uuid4().hex
    try:
        yield quote(key, safe=_PRINTABLE)
    except HoplaneClientError as error:
        error.idempotency_key = key
        raise
