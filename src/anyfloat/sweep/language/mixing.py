"""What a search may choose for each layer of a language model, and what each choice takes and loses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

from anyfloat import memory
from anyfloat.errors import ArgumentError
from anyfloat.formats import Format
from anyfloat.models.export.folder import tensor_bytes
from anyfloat.quantization.calibration import Calibrator
from anyfloat.quantization.estimates import estimated_losses
from anyfloat.sweep.entries import name_of
from anyfloat.sweep.language.calibration import logits_of, probe_for
from anyfloat.sweep.language.checkpoint import Checkpoint
from anyfloat.sweep.language.texts import Window
from anyfloat.sweep.language.variants import Variant
from anyfloat.sweep.modules.estimates import estimated_options
from anyfloat.sweep.search import Assignment, Option, Options
from anyfloat.sweep.tables import bytes_text
from anyfloat.sweep.trials import Progress

Estimates = Mapping[str, Mapping[Format, float]]


class Choices:
    """The formats that each site may have, with their sizes.

    Sizes are those of the target's files if there is a target, and else those of the tensors.
    Layers that the target needs in one format are one site, which has the first one's name.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        formats: Sequence[Format],
        pinned: Mapping[str, Format],
        compute: Format | None,
    ) -> None:
        self._target = target = checkpoint.target
        self._layers = checkpoint.model._matrix_layers()
        self._compute = compute
        self._pinned = {**checkpoint.kept, **pinned}
        groups = {names[0]: names for names in (target.fused if target else ())}
        joined = {name for names in groups.values() for name in names}
        self._sites = {
            name: groups.get(name, (name,)) for name in self._layers if name in groups or name not in joined
        }
        self._formats = {site: self._allowed(names, formats) for site, names in self._sites.items()}
        self.fixed_bytes = target.fixed_bytes() if target else checkpoint.vector_bytes

    def _allowed(self, names: Sequence[str], formats: Sequence[Format]) -> list[Format]:
        """The formats that some layers may have. The largest is first: the stored one, if that will do."""
        if pinned := [self._pinned[name] for name in names if name in self._pinned]:
            return pinned[:1]
        stored = self._layers[names[0]].weight.dtype
        held = [each for each in dict.fromkeys((stored, *formats)) if not self._refusal(names, each)]
        if not held:
            raise ArgumentError(f"sweep: no candidate suits {names[0]}: {self._refusal(names, formats[-1])}")
        first = stored if stored in held else max(held, key=partial(self._bytes, names))
        return [first, *(each for each in held if self._bytes(names, each) < self._bytes(names, first))]

    def _refusal(self, names: Sequence[str], format: Format) -> str | None:
        if self._target is None:
            return None
        causes = (self._target.refusal(name, format, self._compute) for name in names)
        return next(filter(None, causes), None)

    def _bytes(self, names: Sequence[str], format: Format) -> int:
        if self._target:
            return sum(self._target.matrix_bytes(name, format) for name in names)
        return sum(tensor_bytes(self._layers[name], format) for name in names)

    def check_can_meet(self, size: int | None) -> None:
        smallest = {
            site: min(formats, key=partial(self._bytes, self._sites[site]))
            for site, formats in self._formats.items()
        }
        least = self.fixed_bytes + sum(
            self._bytes(self._sites[site], each) for site, each in smallest.items()
        )
        if size is not None and size < least:
            names = " and ".join(dict.fromkeys(map(name_of, smallest.values())))
            raise ArgumentError(
                f"sweep: no mix is as small as {bytes_text(size)}. The smallest, in {names}, takes up to "
                f"{bytes_text(least)} ({least} bytes); allow that much"
            )

    def of_layers(self) -> dict[str, list[Format]]:
        """The formats whose loss is wanted, for each layer."""
        return {
            name: [each for each in self._formats[site] if each is not self._layers[name].weight.dtype]
            for site, names in self._sites.items()
            for name in names
        }

    def options(self, losses: Estimates) -> Options:
        options = {}
        for site, names in self._sites.items():
            own = list[Option]()
            for format in self._formats[site]:
                loss = sum(losses.get(name, {}).get(format, 0.0) for name in names)
                if math.isfinite(loss) or not own:
                    own.append(Option(format, self._bytes(names, format), loss if math.isfinite(loss) else 0))
            options[site] = own
        return options

    def spread(self, chosen: Assignment) -> Assignment:
        """Give each layer the format of its site."""
        found = {name: format for site, format in chosen.items() for name in self._sites[site]}
        return {name: found[name] for name in self._layers}


def calibrated_losses(calibrator: Calibrator, choices: Choices) -> Estimates:
    losses = estimated_losses(calibrator, choices.of_layers())
    memory.empty_cache(next(iter(calibrator.workload.weights.values())).device)
    return losses


def nearest_losses(
    variant: Variant, windows: Sequence[Window], choices: Choices, progress: Progress
) -> Estimates:
    """Estimate the divergence that each matrix causes in each format, if it is rounded to nearest."""
    probe = probe_for(windows)
    probes = [partial(lambda each: probe(logits_of(variant.model, each)), each) for each in windows]
    wanted = choices.of_layers()
    options = estimated_options(variant.originals, probes, variant.matrix_in, wanted, progress)
    memory.empty_cache(variant.model.device)
    return {
        name: dict.fromkeys(wanted[name], math.inf) | {each.format: each.estimate for each in own}
        for name, own in options.items()
    }
