"""`anyfloat sweep`: check the options, pick the work, and show the report."""

import errno
import json
import os
from contextlib import nullcontext
from pathlib import Path

from anyfloat.cli.scripts import sweep_script
from anyfloat.cli.terminal import progress_bar, stdout_to_stderr
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.io import load
from anyfloat.runtime.devices import DeviceLike, resolve
from anyfloat.sweep.checkpoints import sweep_checkpoint
from anyfloat.sweep.ladder import Formats, chosen_formats
from anyfloat.sweep.report import Report
from anyfloat.sweep.trials import Progress
from anyfloat.sweep.workload import sweep_workload

#: In a folder, the first pattern that matches anything decides.
_CHECKPOINTS = ("*.safetensors.index.json", "model.safetensors", "*.safetensors", "*.npz", "*.npy")
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def run_sweep(
    target: str | None, formats: str | None, device: str | None, as_json: bool, plot: str | None
) -> None:
    """Every option is checked before the work starts."""
    chosen = None if formats is None else chosen_formats(formats)
    place = None if device is None else resolve(device)
    if plot is not None:
        _check_picture(Path(plot))
    with stdout_to_stderr() if as_json else nullcontext(), progress_bar() as progress:
        report = _report(target, chosen, place, progress)
    if all(row.failure for row in report.rows):
        first = report.rows[0]
        raise ArgumentError(f"sweep: the work failed in every format; in {first.format}: {first.failure}")
    print(json.dumps(report.to_dict(), allow_nan=False) if as_json else report, flush=True)
    if plot is not None:
        from anyfloat.sweep.plot import figure_of

        figure_of(report).savefig(plot, dpi=150)


def _check_picture(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise ArgumentError(f"--plot: the name {str(path)!r} must end in one of {' '.join(_PICTURES)}")
    existed = os.path.lexists(path)
    try:
        path.open("ab").close()
    except OSError as error:
        raise ArgumentError(f"--plot: cannot write {path}: {error.strerror}") from None
    if not existed:
        path.unlink()
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ArgumentError('--plot needs matplotlib: pip install "anyfloat[plot]"') from None


def _report(target: str | None, formats: Formats, device: DeviceLike, progress: Progress) -> Report:
    if target is None:
        return sweep_workload(formats, device, progress)
    file, _, function = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if file.endswith(".py"):
        return sweep_script(Path(file).expanduser(), function, formats, device, progress)
    path = Path(target).expanduser()
    if not target or not path.exists():
        message = "no such file; the target is a checkpoint on this machine, or file.py:function"
        raise FileNotFoundError(errno.ENOENT, message, target)
    path = _checkpoint_in(path) if path.is_dir() else path
    loaded = load(path)
    tensors = {path.name: loaded} if isinstance(loaded, Tensor) else loaded
    return sweep_checkpoint(path.name, tensors, formats, device, progress)


def _checkpoint_in(folder: Path) -> Path:
    for pattern in _CHECKPOINTS:
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise ArgumentError(f"sweep: {folder} has {len(found)} checkpoints; name one, such as {found[0]}")
        if found:
            return found[0]
    raise ArgumentError(f"sweep: {folder} has no .safetensors, shard index, .npz or .npy file; name a file")
