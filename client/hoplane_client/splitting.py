"""A list that is too large for one request, asked in parts and answered as one."""

from collections.abc import Callable
from typing import TypeAlias

from hoplane_client.errors import (
    RequestTooLarge,
    Unavailable,
    UnknownVariant,
    UnseenNode,
    VariantOutsideTolerance,
)
from hoplane_client.schemas import MAX_NODES, Answer, NodeId
from hoplane_client.sending import Call

AskPart: TypeAlias = Callable[[list[NodeId], Answer | None], Call[Answer]]
"""Given the first part's answer, it asks for the same variant."""

_ROWS = ("labels", "probabilities", "logits", "embeddings")
_PART_NODES = 4_096
_MOST_RESTARTS = 3


def in_parts(nodes: list[NodeId], ask: AskPart) -> Call[Answer]:
    """One variant of one bundle answers every part. `graph_version` is the oldest among them."""
    size = _PART_NODES if len(nodes) > MAX_NODES else MAX_NODES
    parts = [range(len(nodes))[start : start + size] for start in range(0, len(nodes) or 1, size)]
    answers: dict[range, Answer] = {}
    restarts = 0
    while parts:
        part, first = parts.pop(0), next(iter(answers.values()), None)
        try:
            answer = yield from ask(nodes[part.start : part.stop], first)
        except RequestTooLarge:
            if len(part) <= 1:
                raise
            parts[:0] = part[: len(part) // 2], part[len(part) // 2 :]
            continue
        except (UnseenNode, UnknownVariant, VariantOutsideTolerance):
            if not first:
                raise
            answer = None
        if answer and (not first or answer.bundle_id == first.bundle_id):
            answers[part] = answer
        elif (restarts := restarts + 1) > _MOST_RESTARTS:
            raise Unavailable("no one variant of one bundle answered every part of this list")
        else:  # the first part's choice cannot serve this one, so this one chooses
            parts, answers = [part, *answers, *parts], {}
    whole, *others = (answers[part] for part in sorted(answers, key=lambda part: part.start))
    for answer in others:
        for name in _ROWS:
            if (rows := getattr(whole, name)) is not None:
                rows += getattr(answer, name)
        whole.graph_version = min(whole.graph_version, answer.graph_version)
        whole.max_loss = max(whole.max_loss, answer.max_loss)
    return whole
