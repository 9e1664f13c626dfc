"""The search for a format for each of a module's weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError
from anyfloat.formats import Format
from anyfloat.random import default_rng
from anyfloat.sweep.modules.estimates import estimated_options
from anyfloat.sweep.modules.scoring import Case, Scorer
from anyfloat.sweep.request import Limits
from anyfloat.sweep.search import Mix, Option, Search


def searched_mix(scorer: Scorer, formats: Sequence[Format], compute: Format | None, limits: Limits) -> Mix:
    """Search among some formats, and verify. The mix has no model yet."""

    def error_on(cases: Sequence[Case], chosen: Mapping[str, Format]) -> float:
        scorer.become(chosen, compute)
        return scorer.score(cases, scorer.variant.uses(compute)).error

    is_calibrated = scorer.calibration is not None
    search = Search(
        _options(scorer, formats),
        partial(error_on, scorer.searched),
        scorer.variant.fixed_bytes,
        scorer.metric.power,
        scorer.progress,
        is_costly=is_calibrated,
    )
    verifiers = [partial(error_on, each) for each in scorer.verifying]
    mix = search.verified(limits, verifiers, is_held_out=scorer.is_held_out)
    return mix._replace(is_calibrated=is_calibrated)


def _options(scorer: Scorer, formats: Sequence[Format]) -> dict[str, list[Option]]:
    variant = scorer.variant
    variant.become({})
    variant.initial_state.restore()
    smaller = {
        name: [each for each in formats if variant.bytes_in(name, each) < x.nbytes]
        for name, x in variant.originals.items()
    }
    estimated = scorer.calibration.options(smaller) if scorer.calibration else _estimated(scorer, smaller)
    options = {}
    for done, name in enumerate(variant.originals):
        scorer.progress(done, len(variant.originals), name)
        # A weight that no gradient reaches may matter all the same, such as one that chooses experts.
        options[name] = estimated[name] if name in estimated else _measured(scorer, name, formats)
    return options


def _estimated(scorer: Scorer, formats: Mapping[str, Sequence[Format]]) -> dict[str, list[Option]]:
    variant = scorer.variant
    generator = default_rng(0)

    def probe(case: Case) -> Tensor | None:
        return scorer.metric.probe(scorer.run(case.batch, variant.uses()), generator)

    probes = [partial(probe, each) for each in scorer.searched]
    try:
        return estimated_options(variant.weights, probes, variant.weight_in, formats, scorer.progress)
    except GradientError:  # as for a write to a view
        return {}


def _measured(scorer: Scorer, name: str, formats: Sequence[Format]) -> list[Option]:
    x = scorer.variant.originals[name]
    options = [Option(x.dtype, x.nbytes, 0.0)]
    for format in formats:
        error = max(scorer.score_alone(name, format, scorer.searched).error - scorer.baseline, 0.0)
        if error < 1e100:
            options.append(Option(format, scorer.variant.bytes_in(name, format), error**scorer.metric.power))
    return options
