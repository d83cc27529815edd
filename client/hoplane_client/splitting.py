"""A list that is too large for one request, asked in parts and answered as one."""

from collections.abc import Callable
from typing import TypeAlias, get_args

from hoplane_client.errors import (
    RequestTooLarge,
    Unavailable,
    UnknownVariant,
    UnseenNode,
    VariantOutsideTolerance,
)
from hoplane_client.schemas import MAX_NODES, Answer, NodeId, Output
from hoplane_client.sending import Call

AskPart: TypeAlias = Callable[[list[NodeId], Answer | None, bool], Call[Answer]]
"""Given the first part's answer, it asks for the same variant: within the tolerance, or not."""

_ROWS = ("labels", *get_args(Output))
_PART_NODES = 4_096
_MOST_RESTARTS = 3


def in_parts(nodes: list[NodeId], ask: AskPart) -> Call[Answer]:
    """One variant of one bundle answers every part. `graph_version` is the oldest among them."""
    size = _PART_NODES if len(nodes) > MAX_NODES else MAX_NODES
    parts = [range(len(nodes))[start : start + size] for start in range(0, len(nodes) or 1, size)]
    answers: dict[range, Answer] = {}
    # As in one request, a node that came after the build sets the reference for them all.
    restarts, has_later_node = 0, False
    while parts:
        part, first = parts.pop(0), next(iter(answers.values()), None)
        try:
            answer = yield from ask(
                nodes[part.start : part.stop], first, not (first and has_later_node)
            )
        except RequestTooLarge:
            if len(part) <= 1:
                raise
            parts[:0] = part[: len(part) // 2], part[len(part) // 2 :]
            continue
        except (UnseenNode, UnknownVariant, VariantOutsideTolerance) as error:
            if not first:
                raise
            answer, has_later_node = None, isinstance(error, UnseenNode)
        if answer and (not first or answer.bundle_id == first.bundle_id):
            answers[part] = answer
            if first and has_later_node and answer.reference != first.reference:
                answer.reference, answer.max_loss = first.reference, first.max_loss
        elif (restarts := restarts + 1) > _MOST_RESTARTS:
            raise Unavailable("no one variant of one bundle answered every part of this list")
        else:  # the first part's choice cannot serve this one, so this one chooses
            parts, answers = [part, *answers, *parts], {}
            has_later_node &= answer is None  # another bundle may have seen that node
    whole, *others = (answers[part] for part in sorted(answers, key=lambda part: part.start))
    for answer in others:
        for name in _ROWS:
            if (rows := getattr(whole, name)) is not None:
                rows += getattr(answer, name)
        whole.graph_version = min(whole.graph_version, answer.graph_version)
        if answer.max_loss > whole.max_loss:
            whole.reference, whole.max_loss = answer.reference, answer.max_loss
    return whole
