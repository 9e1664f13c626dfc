"""`anyfloat sweep`: check the options, pick the work, and show the report."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from anyfloat.cli.scripts import sweep_script
from anyfloat.cli.targets import Target, target_of
from anyfloat.cli.terminal import progress_bar, stdout_to_stderr
from anyfloat.errors import ArgumentError, FileFormatError, ModelError
from anyfloat.io.atomic import check_replaceable
from anyfloat.io.files import open_tensors
from anyfloat.io.staging import clear_leftovers
from anyfloat.runtime.devices import DeviceLike, resolve
from anyfloat.sweep.checkpoints import sweep_checkpoint
from anyfloat.sweep.ladder import Formats, chosen_formats
from anyfloat.sweep.report import Report
from anyfloat.sweep.trials import Progress
from anyfloat.sweep.workload import sweep_workload

if TYPE_CHECKING:
    from anyfloat.sweep.language.report import ModelReport

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")
_MODEL_OPTIONS = ("text", "tokens", "compute", "keep_head", "kv_cache", "layers", "max_kl", "save")


def run_sweep(options: Namespace) -> None:
    """Run the sweep that the options ask for. Every option is checked before the work starts."""
    device = None if options.device is None else resolve(options.device)
    if options.plot is not None:
        _check_picture(Path(options.plot))
    target = target_of(options.target)
    if target.kind == "model":
        _sweep_model(target.name, options, device)
        return
    given = [name for name in _MODEL_OPTIONS if vars(options)[name] is not None]
    if given or "@" in (options.formats or ""):
        option = f"--{given[0].replace('_', '-')}" if given else "an @ in --formats"
        why = target.remark or "the target is not the hub name or the folder of one"
        raise ArgumentError(f"sweep: {option} is for a language model, and {why}")
    chosen = None if options.formats is None else chosen_formats(options.formats)
    with stdout_to_stderr() if options.json else nullcontext(), progress_bar() as progress:
        report = _report(target, chosen, device, progress)
    _show(report, options.json)
    if target.remark:
        print(f"Only the weights were swept, since {target.remark}.", file=sys.stderr)
    if options.plot is not None:
        from anyfloat.sweep.plot import figure_of, save_figure

        save_figure(figure_of(report), options.plot)


def _show(report: Report | ModelReport, as_json: bool) -> None:
    if all(row.failure for row in report.rows):
        first = report.rows[0]
        label = getattr(first, "label", first.format)
        raise ArgumentError(f"sweep: the work failed in every format; in {label}: {first.failure}")
    print(json.dumps(report.to_dict(), allow_nan=False) if as_json else report, flush=True)


def _sweep_model(name: str, options: Namespace, device: DeviceLike) -> None:
    from anyfloat.models import save
    from anyfloat.models.reading import TextFile
    from anyfloat.sweep.language.request import checked_request
    from anyfloat.sweep.language.running import run

    text = None if options.text is None else TextFile(Path(options.text).expanduser())
    request = checked_request(
        text,
        options.formats,
        options.compute,
        options.tokens,
        options.layers,
        options.max_kl,
        options.text,
        keep_head=options.keep_head,
        cache_dtype=options.kv_cache,
    )
    folder = None if options.save is None else Path(options.save).expanduser()
    if folder is not None:
        if options.max_kl is None:
            raise ArgumentError(
                "sweep: --save writes the mix that --max-kl finds; for one format see convert"
            )
        _check_folder(folder)
    with stdout_to_stderr() if options.json else nullcontext(), progress_bar() as progress:
        report = run(name, request, device, progress)
    if folder is not None and report.mix and report.mix.verified:
        save(folder, report.mix.model)
        cache = request.cache_dtype
        remark = f' To run it as measured, generate with cache_dtype="{cache}".' if cache else ""
        print(f"The mix is saved in {folder}.{remark}", file=sys.stderr)
    _show(report, options.json)
    if options.plot is not None:
        from anyfloat.sweep.language.plot import figure_of
        from anyfloat.sweep.plot import save_figure

        save_figure(figure_of(report), options.plot)
    if report.mix and not report.mix.verified:
        unsaved = ", so none was saved" if folder else ""
        other_remedy = " or no --compute" if options.compute else ""
        raise ModelError(
            f"sweep: no mix stayed within a KL of {options.max_kl:g} on unused text{unsaved}; allow a larger "
            f"one, or use more text{other_remedy}"
        )


def _check_folder(folder: Path) -> None:
    clear_leftovers(folder)  # the files of a save that was killed are no model
    if (folder / "config.json").exists() or any(folder.glob("*.safetensors")):
        raise ArgumentError(f"--save: {folder} holds a model already; name a new folder")
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ArgumentError(f"--save: cannot write in {folder}: {error.strerror}") from None


def _check_picture(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise ArgumentError(f"--plot: the name {str(path)!r} must end in one of {' '.join(_PICTURES)}")
    try:
        check_replaceable(str(path))
    except FileFormatError:
        raise ArgumentError(f"--plot: cannot write {path}: it is not a regular file") from None
    except OSError as error:
        raise ArgumentError(f"--plot: cannot write {path}: {error.strerror}") from None
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ArgumentError('--plot needs matplotlib: pip install "anyfloat[plot]"') from None


def _report(target: Target, formats: Formats, device: DeviceLike, progress: Progress) -> Report:
    if target.kind == "workload":
        return sweep_workload(formats, device, progress)
    path = Path(target.name)
    if target.kind == "script":
        return sweep_script(path, target.function, formats, device, progress)
    from anyfloat.models.checkpoints import layouts

    tensors = layouts.assembled_file(path, open_tensors(path))  # or codes would pass for weights
    return sweep_checkpoint(path.name, tensors, formats, device, progress)
