"""What the labels ask for: the metric, and a loss that does not neglect a rare class."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.schema import fold
from hoplane_engine.task import Metric, Task
from hoplane_variants.data.labels import Labels
from hoplane_variants.errors import SettingsError
from hoplane_variants.settings import Settings


def make_task(labels: Labels, counts: Array, settings: Settings) -> Task:
    """`counts` gives each class's size among the nodes that are not test nodes."""
    is_binary = not labels.multilabel and len(labels.classes) == 2
    if settings.threshold is not None and not (is_binary or labels.multilabel):
        raise SettingsError(
            f"--threshold needs two classes or multi-label, not {len(counts)} classes"
        )
    positive = int(counts[1] <= counts[0]) if is_binary else None
    if settings.positive_label is not None:
        names = [fold(str(label)) for label in labels.classes]
        if not is_binary or fold(str(settings.positive_label)) not in names:
            raise SettingsError(
                f"--positive-label must be one of just two classes, not of {labels.classes[:9]}"
            )
        positive = names.index(fold(str(settings.positive_label)))
    thresholds = (settings.threshold or 0.5,) * (len(counts) if labels.multilabel else is_binary)
    return Task(
        classes=labels.classes,
        metric=settings.metric or default_metric(counts, labels.multilabel),
        multilabel=labels.multilabel,
        positive=positive,
        thresholds=thresholds,
    )


def default_metric(counts: Array, multilabel: bool) -> Metric:
    """Where a class is rare, missing it must cost more than its share of the nodes."""
    rarest, commonest = counts.min(initial=counts.max(), where=counts > 0), counts.max()
    if len(counts) == 2 and not multilabel:
        if commonest >= 9 * rarest > 0:
            return "average-precision"  # ROC-AUC hardly sees a flood of false alarms
        return "roc-auc" if commonest >= 3 * rarest > 0 else "accuracy"
    if commonest >= 5 * rarest > 0:
        return "macro-f1"
    return "micro-f1" if multilabel else "accuracy"


class Loss:
    """Cross-entropy, with each class weighted by the square root of its rarity.

    Calibration takes the weights out of the probabilities again.
    """

    def __init__(self, task: Task, labels: Labels, train: Rows) -> None:
        self._y = torch.from_numpy(labels.y)
        counts = np.maximum(labels.counts(train), 1)
        rarity = np.maximum(len(train) - counts, 1) / counts if task.multilabel else 1 / counts
        is_weighted = task.multilabel or task.metric not in ("accuracy", "micro-f1")
        self._weights = torch.from_numpy(np.sqrt(rarity)).float() if is_weighted else None

    def __call__(self, logits: Tensor, n_id: Rows) -> Tensor:
        y = self._y[n_id].to(logits.device)
        weights = None if self._weights is None else self._weights.to(logits.device)
        if y.ndim == 1:
            return cross_entropy(logits, y.long(), weights)
        each = binary_cross_entropy_with_logits(logits, y.float(), pos_weight=weights)
        return each * y.shape[1]
