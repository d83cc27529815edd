"""Everything about a call but the sending, which is all that sync and async differ in."""

import math
import operator
import string
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, SupportsIndex, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from hoplane_client.errors import (
    ApiError,
    ConnectionFailed,
    HoplaneClientError,
    InvalidRequest,
    Timeout,
    UnexpectedResponse,
)
from hoplane_client.schemas import (
    KEY_HEADER,
    MIN_VERSION_HEADER,
    TOLERANCE_HEADER,
    VARIANT_HEADER,
    ErrorBody,
    Output,
    Tier,
    UpdateResult,
)

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = 30.0
_PRINTABLE = string.punctuation.replace("%", "")

Nodes: TypeAlias = Iterable[SupportsIndex | str]
Edges: TypeAlias = Iterable[Sequence[SupportsIndex | str]]
GivenNodes: TypeAlias = Iterable[Mapping[str, Any]]
Tolerance: TypeAlias = Tier | float
Reply = TypeVar("Reply", bound=BaseModel)


class Calls:
    """Builds the requests for one server."""

    def __init__(self, url: str, model: str | None, timeout: float) -> None:
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a finite number of seconds above 0, not {timeout}")
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, as in {DEFAULT_URL}")
        self._url = url.rstrip("/")
        self._model = model
        self._extensions = {"timeout": httpx.Timeout(timeout).as_dict()}
        self._written: dict[str, int] = {}
        self._recording = threading.Lock()
        self._parsed: dict[str, httpx.URL] = {}

    def predict(
        self,
        nodes: Nodes,
        tolerance: Tolerance | None,
        variant: str | None,
        outputs: Iterable[Output],
        new_nodes: GivenNodes,
        new_edges: Edges,
        min_graph_version: int,
        model: str | None,
    ) -> httpx.Request:
        if isinstance(nodes, str | bytes) or isinstance(outputs, str):
            raise InvalidRequest("nodes and outputs must be lists, not one string")
        headers = {"Content-Type": "application/json"}
        for name, value in ((TOLERANCE_HEADER, tolerance), (VARIANT_HEADER, variant)):
            if value is not None:
                headers[name] = quote(str(value), safe="+")
        path = self._model_path(model)
        if version := max(min_graph_version, self._written.get(path, 0)):
            headers[MIN_VERSION_HEADER] = str(version)
        body = _json(nodes=_ids(nodes), outputs=outputs, new_nodes=new_nodes, new_edges=new_edges)
        return self._request("POST", f"{path}/predict", headers, body)

    def update(
        self,
        upsert_nodes: GivenNodes,
        add_edges: Edges,
        remove_edges: Edges,
        remove_nodes: Nodes,
        key: str,
        model: str | None,
    ) -> httpx.Request:
        headers = {"Content-Type": "application/json"}
        headers[KEY_HEADER] = quote(key, safe=_PRINTABLE)
        body = _json(
            upsert_nodes=upsert_nodes,
            add_edges=add_edges,
            remove_edges=remove_edges,
            remove_nodes=remove_nodes,
        )
        return self._request("POST", f"{self._model_path(model)}/updates", headers, body)

    def updated(self, response: httpx.Response, model: str | None) -> UpdateResult:
        """From now on, predictions ask for at least this version."""
        result, path = parse(response, UpdateResult), self._model_path(model)
        with self._recording:
            self._written[path] = max(result.graph_version, self._written.get(path, 0))
        return result

    def report(self, model: str | None) -> httpx.Request:
        return self._request("GET", self._model_path(model))

    def models(self) -> httpx.Request:
        return self._request("GET", "/v1/models")

    def ready(self) -> httpx.Request:
        return self._request("GET", "/readyz")

    def _model_path(self, model: str | None) -> str:
        if not (name := model or self._model):
            raise InvalidRequest("name a model: pass model= to the client or to this call")
        return "/v1/models/" + quote(name, safe="").replace(".", "%2E")

    def _request(
        self,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        body: bytes | None = None,
    ) -> httpx.Request:
        if path not in self._parsed:  # parsing a URL costs as much as scoring a node
            self._parsed[path] = httpx.URL(self._url + path)
        return httpx.Request(
            method, self._parsed[path], headers=headers, content=body, extensions=self._extensions
        )


def _json(**fields: Any) -> bytes:
    try:
        return to_json(fields, fallback=_plain)
    except PydanticSerializationError as error:
        raise InvalidRequest(f"the request cannot be sent as JSON: {error}") from None


def _plain(value: Any) -> Any:
    """NumPy's and torch's arrays and numbers, and any mapping or iterable."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else list(value)


def _ids(nodes: Any) -> list[int | str]:
    """Lists, ranges, NumPy arrays and tensors alike."""
    listed = nodes.tolist() if hasattr(nodes, "tolist") else nodes
    try:
        return [node if isinstance(node, int | str) else operator.index(node) for node in listed]
    except TypeError as error:
        raise InvalidRequest(f"nodes must be a list of whole numbers or text: {error}") from None


@contextmanager
def update_key(given: str | None) -> Iterator[str]:
    key = given or uuid.uuid4().hex
    try:
        yield key
    except HoplaneClientError as error:
        error.idempotency_key = key
        raise


@contextmanager
def transport_errors(request: httpx.Request) -> Iterator[None]:
    try:
        yield
    except httpx.TimeoutException as error:
        raise Timeout(f"{request.url.netloc.decode()} did not answer in time") from error
    except httpx.RequestError as error:
        raise ConnectionFailed(f"cannot reach {request.url.netloc.decode()}: {error}") from error


def parse(response: httpx.Response, reply: type[Reply]) -> Reply:
    try:
        if response.is_success:
            return reply.model_validate_json(response.content)
        detail = ErrorBody.model_validate_json(response.content).error
    except ValidationError as invalid:
        raise UnexpectedResponse(
            f"{response.url.netloc.decode()} answered {response.status_code} "
            f"with {response.text[:200]!r}"
        ) from invalid
    error = ApiError.by_code.get(detail.code, ApiError)(detail.message)
    error.code, error.status = detail.code, response.status_code
    raise error
