"""MSE, LCC, SRCC and KTAU of predicted scores. With `systems=`, also of the systems' means, as system_mse and so on."""

import datasets
import evaluate

from hf_mos.metrics import point_metrics, system_metrics


class Mos(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(dict.fromkeys(("predictions", "references"), datasets.Value("float64")))
        return evaluate.MetricInfo(description=__doc__, citation="", features=features)

    def _compute(
        self, predictions: list[float], references: list[float], systems: list[str] | None = None
    ) -> dict[str, float]:
        per_system = {} if systems is None else system_metrics(predictions, references, systems)
        return point_metrics(predictions, references) | {f"system_{name}": x for name, x in per_system.items()}
