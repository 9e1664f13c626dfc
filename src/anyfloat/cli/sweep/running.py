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

from anyfloat.cli.sweep.targets import Target, target_of
from anyfloat.cli.terminal import progress_bar, stdout_to_stderr, warnings_as_lines
from anyfloat.errors import ArgumentError, FileFormatError, ModelError
from anyfloat.io.atomic import check_replaceable
from anyfloat.io.files import open_tensors
from anyfloat.io.placing import is_empty
from anyfloat.io.staging import clear_leftovers
from anyfloat.runtime.devices import DeviceLike, resolve
from anyfloat.sweep.checkpoints import sweep_checkpoint
from anyfloat.sweep.entries import read_entries, read_format
from anyfloat.sweep.ladder import chosen_formats
from anyfloat.sweep.report import Report
from anyfloat.sweep.request import Limits, Request, checked_limits
from anyfloat.sweep.search import Mix

if TYPE_CHECKING:
    from anyfloat.models.reading import TextFile
    from anyfloat.sweep.language.report import ModelReport
    from anyfloat.sweep.language.request import Calibration

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")
_SEARCH = ("layers", "max_error", "max_size")
_CALIBRATION = ("calibrate", "calibration_text", "calibration_tokens")
_ANY_MODEL = (*_SEARCH, *_CALIBRATION, "max_kl", "compute", "text", "tokens", "keep_head")
#: These are the options that each kind of target takes, besides those that all do.
_TAKEN = {
    "model": (*_ANY_MODEL, "kv_cache", "save", "to"),
    "pretrained": (*_ANY_MODEL, "images", "inputs", "rounding"),
    "script": (*_SEARCH, "compute", "calibrate", "rounding"),
}
#: An error says that an option is for this.
_PURPOSES = {
    **dict.fromkeys((*_SEARCH, "compute"), "a model or your own code"),
    "calibrate": "a model or a module",
    "rounding": "your own code, or a model of transformers that `anyfloat generate` cannot run",
    **dict.fromkeys(("max_kl", "text", "tokens", "keep_head", *_CALIBRATION[1:]), "a language model"),
    **dict.fromkeys(("kv_cache", "save", "to"), "a language model that `anyfloat generate` can run"),
    **dict.fromkeys(("images", "inputs"), "a model of transformers that is no such language model"),
}


def run_sweep(options: Namespace) -> None:
    """Run the sweep that the options ask for. Every option is checked before the work starts."""
    device = None if options.device is None else resolve(options.device)
    if options.plot is not None:
        _check_picture(Path(options.plot))
    if options.max_kl is not None and options.max_error is not None:
        raise ArgumentError("sweep: --max-kl is --max-error for a model that gives logits; give one of them")
    max_error = options.max_error if options.max_kl is None else options.max_kl
    target = target_of(options.target)
    _check_options(target, options)
    if target.kind == "model":
        _sweep_model(target.name, options, max_error, device)
        return
    compute = None if options.compute is None else read_format(options.compute)
    limits = checked_limits(max_error, options.max_size)
    if options.formats is not None:
        read_entries(options.formats)
    with stdout_to_stderr() if options.json else nullcontext(), progress_bar() as progress:
        request = Request(
            options.formats,
            compute,
            None,
            limits,
            bool(options.layers),
            device,
            progress,
            bool(options.calibrate),
            options.rounding,
        )
        report = _report(target, request, options)
    _show(report, options.json)
    if target.remark:
        print(f"Only the weights were swept, since {target.remark}.", file=sys.stderr)
    if options.plot is not None:
        from anyfloat.sweep.plots.points import save_figure
        from anyfloat.sweep.plots.rows import figure_of

        save_figure(figure_of(report), options.plot)
    _check_mix(report.mix, limits, "", "within the limit", "allow more, or name wider formats")


def _check_mix(mix: Mix | None, limits: Limits, outcome: str, bound: str, remedy: str) -> None:
    """Fail if a search has no verified mix. `bound` and `remedy` are for one that has too much error."""
    if not limits or (mix and mix.verified):
        return
    if mix is None:
        raise ModelError(f"sweep: none of the single formats ran, so there is no mix{outcome}; name others")
    is_accurate = limits.max_error is None or mix.error <= limits.max_error
    if is_accurate and limits.max_bytes is not None and mix.bytes > limits.max_bytes:
        raise ModelError(f"sweep: no mix is that small{outcome}; allow more bytes, or name narrower formats")
    if limits.max_error is None:
        raise ModelError(f"sweep: the best mix of that size has an infinite error{outcome}; allow more bytes")
    raise ModelError(f"sweep: no mix stayed {bound}{outcome}; {remedy}")


def _check_options(target: Target, options: Namespace) -> None:
    taken = _TAKEN.get(target.kind, ())
    for name, purpose in _PURPOSES.items():
        if vars(options)[name] is not None and name not in taken:
            why = target.remark or "the target is not one"
            if name == "save" and target.kind == "script":
                why += "; for a module, af.sweep gives report.mix.model"
            raise ArgumentError(f"sweep: --{name.replace('_', '-')} is for {purpose}, and {why}")
    if not taken and "@" in (options.formats or ""):
        why = target.remark or "the target is not one"
        raise ArgumentError(f"sweep: an @ in --formats is for a language model or a module, and {why}")


def _show(report: Report | ModelReport, as_json: bool) -> None:
    if all(row.failure for row in report.rows):
        first = report.rows[0]
        raise ArgumentError(f"sweep: the work failed in every format; in {first.label}: {first.failure}")
    print(json.dumps(report.to_dict(), allow_nan=False) if as_json else report, flush=True)


def _sweep_model(name: str, options: Namespace, max_kl: float | None, device: DeviceLike) -> None:
    from anyfloat.models import save
    from anyfloat.models.export.targets import target_for
    from anyfloat.sweep.language.request import checked_request
    from anyfloat.sweep.language.running import run

    text = _text_file(options.text)
    folder = None if options.save is None else Path(options.save).expanduser()
    to = options.to
    if folder is not None and target_for("sweep", folder, to).is_file:
        to = "gguf"
    request = checked_request(
        text,
        options.formats,
        options.compute,
        options.tokens,
        options.layers,
        max_kl,
        options.text,
        keep_head=options.keep_head,
        cache_dtype=options.kv_cache,
        max_bytes=options.max_size,
        calibration=_calibration(options, searches=max_kl is not None or options.max_size is not None),
        to=to,
    )
    if folder is not None:
        if not request.limits:
            raise ArgumentError(
                "sweep: --save writes the mix that --max-kl or --max-size finds; for one format see convert"
            )
        _check_folder(folder, is_export=to is not None)
    with stdout_to_stderr() if options.json else nullcontext(), progress_bar() as progress:
        report = run(name, request, device, progress)
    if folder is not None and report.mix and report.mix.verified:
        with warnings_as_lines():
            save(folder, report.mix.model, to=to)
        cache = request.cache_dtype
        remark = f' To run it as measured, generate with cache_dtype="{cache}".' if cache else ""
        print(f"The mix is saved in {folder}.{remark}", file=sys.stderr)
    _show(report, options.json)
    if options.plot is not None:
        from anyfloat.sweep.plots.language import figure_of
        from anyfloat.sweep.plots.points import save_figure

        save_figure(figure_of(report), options.plot)
    outcome = ", so none was saved" if folder else ""
    bound = f"within a KL of {max_kl:g} on unused text" if max_kl else ""
    remedy = "allow a larger one, or use more text" + (" or no --compute" if options.compute else "")
    _check_mix(report.mix, request.limits, outcome, bound, remedy)


def _text_file(name: str | None) -> TextFile | None:
    from anyfloat.models.reading import TextFile

    return None if name is None else TextFile(Path(name).expanduser())


def _calibration(options: Namespace, *, searches: bool) -> Calibration | None:
    from anyfloat.sweep.language.request import checked_calibration

    name = options.calibration_text
    text = _text_file(name)
    return checked_calibration(options.calibrate, text, name, options.calibration_tokens, searches=searches)


def _check_folder(folder: Path, *, is_export: bool) -> None:
    is_taken = os.path.lexists(folder) and (
        folder.suffix.lower() == ".gguf" or not folder.is_dir() or not is_empty(folder)
    )
    if is_export and is_taken:
        raise ArgumentError(f"--save: {folder} exists; name a new one")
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


def _report(target: Target, request: Request, options: Namespace) -> Report:
    if target.kind == "workload":
        from anyfloat.sweep.workload import sweep_workload

        return sweep_workload(request)
    path = Path(target.name)
    if target.kind == "script":
        from anyfloat.cli.sweep.scripts import sweep_script

        return sweep_script(path, target.function, options.script_argument, request)
    if target.kind == "pretrained":
        return _sweep_pretrained(target.name, request, options)
    from anyfloat.models.checkpoints.quantized import layouts

    formats = None if options.formats is None else chosen_formats(options.formats)
    tensors = layouts.assembled_file(path, open_tensors(path))  # or codes would pass for weights
    return sweep_checkpoint(path.name, tensors, formats, request.device, request.progress)


def _sweep_pretrained(name: str, request: Request, options: Namespace) -> Report:
    from anyfloat.sweep.pretrained.running import sweep_pretrained

    return sweep_pretrained(
        name,
        request,
        text=_text_file(options.text),
        text_name=options.text,
        tokens=options.tokens,
        images=[Path(each).expanduser() for each in options.images or ()],
        inputs=None if options.inputs is None else Path(options.inputs).expanduser(),
        keep_head=bool(options.keep_head),
        wants_kl=options.max_kl is not None,
        calibration=_calibration(options, searches=False),
    )
