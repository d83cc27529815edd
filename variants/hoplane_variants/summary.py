"""What a build says that it understood."""

from collections import Counter

import numpy as np

from hoplane_variants.errors import brief
from hoplane_variants.preparation import MAX_ONE_HOT, Prepared


def summarise(data: Prepared) -> str:
    edges, split, task, columns = data.edges, data.split, data.task, data.schema.columns
    unlabelled = np.count_nonzero(~data.labels.labelled)
    direction = "directed, from source to target" if edges.directed else "undirected, counted twice"
    kinds = ", ".join(f"{n:,} {kind}" for kind, n in Counter(c.kind for c in columns).items())
    lines = [
        *data.notes,
        f"Nodes    {len(data.x):,}; {unlabelled:,} have no label",
        f"Edges    {len(edges.adjacency.indices):,} ({direction}); {edges.merged:,} repeats merged",
        f"Columns  {kinds}, giving {len(data.schema.feature_names):,} features: "
        + brief([column.name for column in columns]),
        f"Classes  {len(task.classes):,}{', multi-label' * task.multilabel}: {brief(task.classes)}",
    ]
    if capped := [c.name for c in columns if len(c.categories) > len(c.one_hot) == MAX_ONE_HOT]:
        lines.append(f"Only the {MAX_ONE_HOT} commonest categories are features in {brief(capped)}")
    if not len(split.val):
        return "\n".join([*lines, "Split    none: the model is served as it is, with no scores"])
    lines += [
        f"Split    {split.origin}{', inductive' * (data.held_out is not None)}: "
        f"{len(split.train):,} training, {len(split.stop):,} early stopping, "
        f"{len(split.val):,} validation, {len(split.test):,} test",
        f"Metric   {task.metric}"
        + (
            ""
            if task.positive is None
            else f"; the positive class is {task.classes[task.positive]!r}"
        ),
    ]
    absent = np.flatnonzero(data.labels.counts(split.val) == 0)
    if len(absent) and task.metric not in ("accuracy", "micro-f1"):
        lines.append(
            f"No validation node has the class {brief([task.classes[i] for i in absent])}, so "
            "max_loss counts it as lost. Label more nodes, or choose another --metric"
        )
    return "\n".join(lines)
