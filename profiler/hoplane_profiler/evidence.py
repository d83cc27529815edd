"""What each variant answered on held-out nodes, and the promises that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.task import Calibration, Task
from hoplane_profiler.bounds import influence_upper_bound, paired_upper_bound
from hoplane_profiler.metrics import assess, correct, is_share_of_nodes, uses_labels_alone

TEST_SCORES = "test/scores.npy"
"""[variants, 2]: each score and its standard error, in points."""

_MOST_LABELS_TO_SUGGEST = 10_000_000


@dataclass(frozen=True)
class Evidence:
    """Validation results. Variants are numbered as in the manifest."""

    task: Task
    labels: Array
    predictions: Array
    """[variants, ...]: each variant's labels, in the form of `labels`."""
    summaries: Array
    """[variants, 3]: the score, worst and unseen of each variant's `Assessment`."""
    influence: Array
    """[variants, validation nodes]."""
    disagreement: Array
    """[variants, variants]: the share of all non-training nodes on which the labels differ."""

    @classmethod
    def gather(
        cls,
        task: Task,
        y: Array,
        outputs: Sequence[tuple[Floats, Calibration]],
        disagreement: Array,
    ) -> Self:
        assessments = [assess(task, y, *output) for output in outputs]
        return cls(
            task,
            labels=y,
            predictions=np.array([task.decide(*output) for output in outputs], y.dtype),
            summaries=np.array([(one.score, one.worst, one.unseen) for one in assessments]),
            influence=np.array([one.influence for one in assessments], np.float32),
            disagreement=disagreement,
        )

    @classmethod
    def from_files(cls, task: Task, arrays: Mapping[str, Array]) -> Self | None:
        """None for a user's model that came without validation nodes."""
        names = cls._files().values()
        return cls(task, *(arrays[name] for name in names)) if names & arrays.keys() else None

    def files(self) -> dict[str, Array]:
        return {name: getattr(self, field) for field, name in self._files().items()}

    @classmethod
    def _files(cls) -> dict[str, str]:
        return {field.name: f"validation/{field.name}.npy" for field in fields(cls)[1:]}

    @cached_property
    def scores(self) -> list[float]:
        """In points."""
        return [100 * float(score) for score in self.summaries[:, 0]]

    @cached_property
    def _correct(self) -> list[Array]:
        return [correct(self.labels, decisions) for decisions in self.predictions]

    def max_loss(self, variant: int, reference: int, nodes: int | None = None) -> float:
        """The bound on `variant`'s loss in points; with `nodes`, what that many would give."""
        # A variant can lose only where it disagrees, and that is known for every node.
        disagreement = float(self.disagreement[variant, reference])
        if variant == reference or (not disagreement and uses_labels_alone(self.task)):
            return 0.0
        count, comparisons = len(self.labels), len(self.predictions) - 1
        growth = (nodes or count) / count
        scores, worst, unseen = self.summaries[[reference, variant]].T
        observed = float(scores[0] - scores[1])
        if is_share_of_nodes(self.task):
            ours, theirs = self._correct[variant], self._correct[reference]
            losses, wins = (growth * np.count_nonzero(n) for n in (theirs & ~ours, ours & ~theirs))
            bound = min(paired_upper_bound(losses, wins, growth * count, comparisons), disagreement)
        else:
            gaps = self.influence[reference].astype(np.float64) - self.influence[variant]
            seen = observed + influence_upper_bound(gaps, float(worst.max()), comparisons, growth)
            bound = seen + float(unseen[0]) * (1 - seen)  # an unseen class may be lost whole
        return 100 * min(max(bound, observed, 0.0), 1.0)

    def labels_needed(self, variant: int, reference: int, tolerance: float) -> int | None:
        """About how many validation nodes would admit `variant`, if it kept its present loss."""
        if self.max_loss(variant, reference, _MOST_LABELS_TO_SUGGEST) > tolerance:
            return None
        too_few, enough = len(self.labels), _MOST_LABELS_TO_SUGGEST
        while enough > 1.05 * too_few + 1:
            middle = max(round((too_few * enough) ** 0.5), too_few + 1)
            admits = self.max_loss(variant, reference, middle) <= tolerance
            too_few, enough = (too_few, middle) if admits else (middle, enough)
        return enough
