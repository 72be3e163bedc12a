"""Scripts for `evaluate.load`. Importing `evaluate` takes seconds, so nothing imports them."""

from pathlib import Path


def metric_path(name: str) -> str:
    """What to pass to `evaluate.load` for "mos", "mos_interval" or "pairwise_accuracy"."""
    scripts = {path.stem: str(path) for path in Path(__file__).parent.glob("[a-z]*.py")}
    if name not in scripts:
        raise ValueError(f"there is no metric module {name!r}: choose from {', '.join(sorted(scripts))}")
    return scripts[name]
