"""The requests that change a model: updates, feedback and rollouts."""

import asyncio
from typing import Annotated

from fastapi import Header

from hoplane_client.errors import Forbidden, InvalidRequest
from hoplane_client.schemas import (
    KEY_HEADER,
    MAX_BODY_BYTES,
    MAX_KEY_LENGTH,
    MAX_UPDATE_BYTES,
    FeedbackRequest,
    FeedbackResult,
    RolloutRequest,
    RolloutResult,
    UpdateRequest,
    UpdateResult,
)
from hoplane_server.allowance import Allowance
from hoplane_server.asking import Ask
from hoplane_server.bodies import parse
from hoplane_server.http.exchange import Exchange
from hoplane_server.http.gate import ONLY_DESCRIBES
from hoplane_server.http.predicting import read_ask
from hoplane_server.model import Model
from hoplane_server.rollout import Rollouts

_KEY = KEY_HEADER.lower().encode()
_LEAST_WEIGHT = 128 << 10  # so that small writes are bounded in number too
_PARSED_SIZE = 8
_waiting = Allowance(128 << 20, "writes are waiting")

_Key = Annotated[str | None, Header(alias=KEY_HEADER, description="A repeat is not applied again.")]


async def update(exchange: Exchange, model: Model) -> None:
    key, body = _idempotency_key(exchange), await exchange.body(MAX_UPDATE_BYTES)
    with _waiting.holding(len(body) + _LEAST_WEIGHT):
        result = await model.update(body, key)
    await exchange.respond(result.model_dump_json().encode())


async def feedback(exchange: Exchange, model: Model) -> None:
    key, body = _idempotency_key(exchange), await exchange.body(MAX_BODY_BYTES)
    with _waiting.holding(_PARSED_SIZE * len(body) + _LEAST_WEIGHT):
        ask = Ask(min_version=read_ask(exchange).min_version, departure=exchange.departure)
        result = await model.feedback(parse(FeedbackRequest, body), key, ask)
    await exchange.respond(result.model_dump_json().encode())


async def roll_out(rollouts: Rollouts | None, exchange: Exchange, model: Model) -> None:
    if not rollouts:
        raise Forbidden("this would reach one replica alone; deploy again with the new bundle")
    request = parse(RolloutRequest, await exchange.body(MAX_BODY_BYTES))
    result = await asyncio.to_thread(rollouts.roll, model.name, request.bundle)
    await exchange.respond(result.model_dump_json().encode())


def _idempotency_key(exchange: Exchange) -> str:
    exchange.refuse_conflicts([_KEY])
    if len(key := exchange.headers.get(_KEY, b"")) > MAX_KEY_LENGTH:
        raise InvalidRequest(f"an {KEY_HEADER} has at most {MAX_KEY_LENGTH} characters")
    return key.decode("latin-1")


def update_signature(model: str, body: UpdateRequest, key: _Key = None) -> UpdateResult:
    """Change the graph, all or nothing. The answer comes once the change is durable."""
    raise AssertionError(ONLY_DESCRIBES)


def feedback_signature(model: str, body: FeedbackRequest, key: _Key = None) -> FeedbackResult:
    """Give true labels that arrived later."""
    raise AssertionError(ONLY_DESCRIBES)


def roll_out_signature(model: str, body: RolloutRequest) -> RolloutResult:
    """Serve another bundle under this name, once it is checked and warm in every worker."""
    raise AssertionError(ONLY_DESCRIBES)
