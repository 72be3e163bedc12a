"""Coverage, calibration error, width and sharpness of [lower, upper] predictions at the level `nominal=`.

With `groups=`, also the coverage and width of each group.
"""

from typing import Any

import datasets
import evaluate

from hf_mos.metrics import coverage_by_group, interval_metrics


class MosInterval(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        score = datasets.Value("float64")
        features = datasets.Features(predictions=datasets.List(score, length=2), references=score)
        return evaluate.MetricInfo(description=__doc__, citation="", features=features)

    def _compute(
        self,
        predictions: list[list[float]],
        references: list[float],
        nominal: float = 0.9,
        groups: list[str] | None = None,
    ) -> dict[str, Any]:
        lower, upper = zip(*predictions, strict=True)
        by_group = {} if groups is None else {"by_group": coverage_by_group(lower, upper, references, groups)}
        return {**interval_metrics(lower, upper, references, nominal), **by_group}
