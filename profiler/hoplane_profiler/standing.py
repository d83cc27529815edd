"""Each variant's max_loss now: from validation, late labels and shadowed traffic together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hoplane_profiler import disagreement
from hoplane_profiler.disagreement import (
    Disagreement,
    Sample,
    class_weights,
    least_rise,
    measure_sample,
)
from hoplane_profiler.evidence import Evidence
from hoplane_profiler.late_labels import LateLabels
from hoplane_profiler.metrics import is_share_of_nodes
from hoplane_profiler.observed import Observed

SHADOW_WINDOWS = (1_024, 8_192)
"""The short one notices a large rise soon, and the long one a small rise."""

_OUTWEIGHS = 4  # with this many times the nodes, a sequential bound is as tight as validation's


class Standing(NamedTuple):
    """In points."""

    certified_loss: float = 0.0
    """What labels show."""
    rise: float = 0.0
    """What the alarm adds to that."""
    disagreement: float | None = None
    shadowed_nodes: int = 0
    labelled_nodes: int = 0

    @property
    def max_loss(self) -> float:
        return min(self.certified_loss + self.rise, 100.0)


class Verdict(NamedTuple):
    reference: int
    standings: dict[int, Standing]


class Judge:
    """It decides among some of the variants, starting from the build's reference."""

    def __init__(
        self,
        evidence: Evidence,
        held_out: int,
        among: Sequence[int],
        reference: int,
        is_fixed: bool,
    ) -> None:
        """`held_out` counts the validation and test nodes. A user's own model `is_fixed`."""
        self._evidence, self._task, self._held_out = evidence, evidence.task, held_out
        self._among, self._reference, self._is_fixed = among, reference, is_fixed
        self._validated: dict[tuple[int, int], tuple[float, Sample]] = {}
        self.verdict = Verdict(reference, {})
        self.review(None, None)

    def review(self, shadowed: Observed | None, labels: LateLabels | None) -> Verdict:
        reference, standings = self._choose_reference(labels), {}
        for variant in self._among:
            standing = Standing()
            if variant != reference:
                standing = self._stand(variant, reference, shadowed, labels)
            before = self.verdict.standings.get(variant, standing)
            is_alike = reference == self.verdict.reference and before[0] == standing[0]
            if is_alike and 0 < standing.rise < before.rise < standing.rise + 2:
                standing = standing._replace(rise=before.rise)  # noise must not make it flap
            standings[variant] = standing
        self.verdict = Verdict(reference, standings)
        return self.verdict

    def _choose_reference(self, labels: LateLabels | None) -> int:
        if not labels or self._is_fixed:
            return self._reference
        rivals = [variant for variant in self._among if variant != self._reference]
        losses = {variant: labels.most_loss(variant, self._reference) for variant in rivals}
        better = [variant for variant in rivals if losses[variant] < 0]
        present = self.verdict.reference
        if present in better and all(
            labels.most_loss(v, present) >= 0 for v in better if v != present
        ):
            return present
        return min(better, key=losses.__getitem__, default=self._reference)

    def _stand(
        self, variant: int, reference: int, shadowed: Observed | None, labels: LateLabels | None
    ) -> Standing:
        """Each source of labels gives a bound, raised by the rise over its own disagreement."""
        windows = self._measure(shadowed, variant, reference, SHADOW_WINDOWS)
        sources, labelled = [self._validation(variant, reference)], 0
        if labels and (labelled := len(labels.rows(variant, reference))):
            (baseline,) = self._measure(labels.observed, variant, reference, [labelled])
            is_outdated = (
                reference != self._reference
                or labels.least_loss(variant, reference) > sources[0][0]
                or labels.worth(variant, reference) >= _OUTWEIGHS * len(self._evidence.labels)
            )
            # Where validation found the two alike on every node, labels cannot say more.
            if sources[0][0] or baseline.as_asked.rates[baseline.as_asked.sizes > 0].any():
                late = max(labels.most_loss(variant, reference), 0.0), baseline
                sources = [late] if is_outdated else [*sources, late]
        options = [
            Standing(bound, max((least_rise(self._task, base, w) for w in windows), default=0.0))
            for bound, base in sources
        ]
        best = min(options, key=lambda option: option.max_loss)._replace(labelled_nodes=labelled)
        if not (shadowed and windows):
            return best
        recent = windows[0].as_asked
        rate = class_weights(self._task, recent, recent) @ recent.rates
        count = np.count_nonzero(shadowed.ran[:, variant] & shadowed.ran[:, reference])
        return best._replace(disagreement=100 * float(rate), shadowed_nodes=int(count))

    def _validation(self, variant: int, reference: int) -> tuple[float, Sample]:
        if (variant, reference) not in self._validated:
            evidence = self._evidence
            if is_share_of_nodes(self._task):  # it is known for more nodes than have labels
                rate = evidence.disagreement[variant, reference]
                baseline = Disagreement(np.array([rate]), np.array([self._held_out]))
            else:
                decisions = evidence.predictions[[variant, reference]]
                ones = np.ones(len(evidence.labels))
                baseline = disagreement.measure(self._task, decisions[0], decisions[1], ones)
            self._validated[variant, reference] = (
                evidence.max_loss(variant, reference),
                Sample(baseline, baseline),
            )
        return self._validated[variant, reference]

    def _measure(
        self, observed: Observed | None, variant: int, reference: int, windows: Sequence[int]
    ) -> list[Sample]:
        if not observed:
            return []
        rows = np.flatnonzero(observed.ran[:, variant] & observed.ran[:, reference])
        return [
            measure_sample(
                self._task,
                observed.decisions[latest, variant],
                observed.decisions[latest, reference],
                observed.keys[latest],
            )
            for latest in (rows[-size:] for size in windows if len(rows))
        ]
