"""A run's metrics as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tf_transformer import files

_PANELS: dict[str, dict[str, str | None]] = {
    "Loss per token": {"loss": "training, smoothed", "validation_loss": "validation"},
    "Validation BLEU": {"bleu": None},
    "Learning rate": {"learning_rate": None},
    "Target tokens per second": {"tokens_per_second": None},
}


def plot_curves(records: Sequence[Mapping[str, float]], path: Path) -> None:
    """Draws the lines of `metrics.jsonl` against the step."""
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
        for name, label in curves.items():
            points = [record for record in records if record.get(name) is not None]
            steps, values = ([point[key] for point in points] for key in ("step", name))
            axes.plot(steps, values, marker="o" if len(points) < 30 else None, ms=4, label=label)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        if len(curves) > 1:
            axes.legend()
        else:
            axes.set_ylim(bottom=0)
    with files.atomic_file(path) as partial:
        figure.savefig(partial, dpi=110)
