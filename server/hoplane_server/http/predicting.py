"""POST /v1/models/{model}/predict, and what any protocol's predictions share."""

import asyncio
import math
import re
import time
from array import array
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from fastapi import Header

from hoplane_client.errors import InvalidRequest
from hoplane_client.schemas import (
    DEADLINE_HEADER,
    MAX_BODY_BYTES,
    MAX_NODES,
    MIN_VERSION_HEADER,
    PREFER_HEADER,
    TOLERANCE_HEADER,
    VARIANT_HEADER,
    Answer,
    PredictRequest,
)
from hoplane_engine.arrays import Array
from hoplane_server.asking import Ask, Question, late
from hoplane_server.bodies import parse
from hoplane_server.http.exchange import JSON, Exchange, Headers
from hoplane_server.http.gate import ONLY_DESCRIBES
from hoplane_server.model import Model

ASKING_HEADERS = _TOLERANCE, _VARIANT, _MIN_VERSION, _DEADLINE, _PREFER = [
    name.lower().encode()
    for name in (
        TOLERANCE_HEADER,
        VARIANT_HEADER,
        MIN_VERSION_HEADER,
        DEADLINE_HEADER,
        PREFER_HEADER,
    )
]

_MILLISECONDS = re.compile(rb"[0-9]{1,12}(\.[0-9]{0,20})?")
_NUMBERS_ALONE = re.compile(rb'{ ?"nodes": ?(\[[0-9, ]++]) ?}')
_WORTH_AN_ARRAY = 64
_VALUES_A_TURN = 50_000


async def predict(exchange: Exchange, model: Model) -> None:
    ask = exchange.ask = read_ask(exchange)
    request = _read_question(await exchange.body(MAX_BODY_BYTES))
    answer = await model.predict(request, ask)
    answer["labels"] = model.engine.task.decode(answer["labels"])
    for output in set(request.outputs):
        answer[output] = await encode_gently(answer[output])
    await conclude(exchange, model, len(request.nodes), orjson.dumps(answer))


def _read_question(body: bytes) -> Question:
    """Most requests are a list of numbers and no more. Checking those by pattern is quicker."""
    if found := _NUMBERS_ALONE.fullmatch(body):
        with suppress(ValueError, OverflowError, TypeError):
            if len(nodes := orjson.loads(found[1])) <= MAX_NODES:
                packed, is_long = array("q", nodes), len(nodes) > _WORTH_AN_ARRAY
                return Question(np.frombuffer(packed, np.int64) if is_long else nodes)
    request = parse(PredictRequest, body)
    return Question(request.nodes, request.outputs, request.new_nodes, request.new_edges)


def read_ask(exchange: Exchange) -> Ask:
    exchange.refuse_conflicts(ASKING_HEADERS)
    header, ask = exchange.headers.get, Ask(departure=exchange.departure)
    if (value := header(_TOLERANCE)) is not None:
        ask.tolerance = value.decode("latin-1")
    if (value := header(_VARIANT)) is not None:
        ask.variant = value.decode("latin-1")
    if (value := header(_MIN_VERSION)) is not None:
        if not (value.isdigit() and len(value) < 20):
            raise InvalidRequest(f"{MIN_VERSION_HEADER} must be a whole number from 0 up")
        ask.min_version = int(value)
    if (value := header(_DEADLINE)) is not None:
        if not (_MILLISECONDS.fullmatch(value) and float(value)):
            raise InvalidRequest(f"{DEADLINE_HEADER} must be a number of milliseconds above 0")
        ask.due = exchange.arrived + float(value) / 1e3
    if (value := header(_PREFER)) is not None:
        if value.lower() not in (b"accuracy", b"speed"):
            raise InvalidRequest(f"{PREFER_HEADER} must be accuracy or speed")
        ask.prefers_accuracy = value.lower() == b"accuracy"
    return ask


async def encode_gently(values: Array) -> Any:
    """JSON for an array. A large one is encoded over many turns, so that other requests pass."""
    step, pieces = max(_VALUES_A_TURN // math.prod(values.shape[1:]), 1), []
    for start in range(0, len(values), step):
        if start:
            await asyncio.sleep(0)
        part = np.ascontiguousarray(values[start : start + step])
        pieces.append(orjson.dumps(part, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1])
    return orjson.Fragment(b"[%b]" % b",".join(pieces))


async def conclude(
    exchange: Exchange, model: Model, nodes: int, body: bytes, headers: Headers = JSON
) -> None:
    now, ask = time.perf_counter(), exchange.ask
    assert ask
    assert ask.route
    if now > ask.due:
        raise late()
    model.metrics.answered(ask.route, nodes, now - exchange.arrived)
    await exchange.respond(body, headers)


def predict_signature(
    model: str,
    body: PredictRequest,
    tolerance: Annotated[
        str | None,
        Header(alias=TOLERANCE_HEADER, description="Points, or a tier. Default: exact."),
    ] = None,
    variant: Annotated[
        str | None, Header(alias=VARIANT_HEADER, description="Answer with this variant.")
    ] = None,
    min_version: Annotated[
        int | None,
        Header(alias=MIN_VERSION_HEADER, ge=0, description="Wait for this graph version."),
    ] = None,
    deadline: Annotated[
        float | None, Header(alias=DEADLINE_HEADER, gt=0, description="Counted from arrival.")
    ] = None,
    prefer: Annotated[
        Literal["accuracy", "speed"] | None,
        Header(alias=PREFER_HEADER, description="The most accurate variant that the load allows."),
    ] = None,
) -> Answer:
    """Label nodes with the fastest variant whose max_loss is within the tolerance."""
    raise AssertionError(ONLY_DESCRIBES)
