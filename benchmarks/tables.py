"""Each group's results as the table of docs/performance.md."""

import math
import re
from operator import attrgetter

from benchmarks.results import GROWTH_HEADING, MEMORY_HEADING, duration

CASE = attrgetter("case")
FORMAT = attrgetter("format")
MEAN = "geometric mean"
#: A ratio nearer to 1 than this is a tie.
LOSS = 0.95
#: How the name of another library begins. Other cases are measured against anyfloat itself.
PEERS = (
    *("NumPy", "PyTorch", "eager PyTorch", "torch.", "JAX", "jax.", "TBLIS"),
    *("ONNX Runtime", "llama.cpp", "transformers", "pychop", "SoftPosit"),
)


def _number(x):
    return f"{x:.0f}" if x >= 10 else f"{x:.1f}" if x >= 1.5 else f"{x:.2f}"


def _span(numbers, show=_number):
    known = [each for each in numbers if not math.isnan(each)]
    return " to ".join(dict.fromkeys(map(show, (min(known), max(known))))) if known else ""


def _ratios(results):
    return _span(each.ratio for each in results)


def _rates(results, pattern=r"^([\d.]+)"):
    found = (re.search(pattern, each.rate) for each in results)
    return _span((float(each[1]) for each in found if each), "{:.0f}".format if "%" in pattern else _number)


def _times(results):
    return _span((each.seconds for each in results), duration)


def _time_and_ratio(results):
    return _times(results) + (f" ({ratios})" if (ratios := _ratios(results)) else "")


def _of(wanted, cell=_ratios):
    return lambda results: cell([*filter(wanted, results)])


def _against(*names):
    return lambda result: result.against.startswith(names)


def _markdown(heading, rows):
    return "\n".join(
        [
            f"| {' | '.join(heading)} |",
            "|---" * len(heading) + "|",
            *(f"| {' | '.join(each)} |" for each in rows),
        ]
    )


def _table(results, title, row, columns):
    """A row for each value of `row(result)`. A column's function gets that row's results."""
    rows = {}
    for each in results:
        rows.setdefault(row(each), []).append(each)
    return _markdown(
        [title, *columns], [[name, *(cell(own) for cell in columns.values())] for name, own in rows.items()]
    )


def _pivot(results, title, row, column, cell=_ratios):
    names = dict.fromkeys(map(column, results))
    return _table(
        results, title, row, {name: _of(lambda each, name=name: column(each) == name, cell) for name in names}
    )


def matmul(results):
    peer = _against("NumPy", "PyTorch", "JAX")
    own = _against("our")
    columns = {"GFLOP/s": _rates, "Ratio": _of(peer), "Over our float32": _of(own)}
    return _table(results, "Format", FORMAT, columns)


def by_format(results):
    return _pivot(results, "Format", FORMAT, CASE, _time_and_ratio)


def elementwise(results):
    (mean,) = (each for each in results if each.case == MEAN)
    table = by_format([each for each in results if each is not mean])
    return f"{table}\n\nThe geometric mean is {_ratios([mean])}."


def by_case(results):
    return _pivot(results, "Case", CASE, FORMAT)


def sizes(results):
    """Each cell has all formats."""

    def cell(own):
        return "; ".join(_ratios([each]) for each in own)

    return _pivot(results, "Ratios", CASE, lambda each: each.format.partition(", ")[2], cell)


def contraction(results):
    listed = _of(lambda each: "->" in each.case, list)
    columns = {
        "Geometric mean": _of(lambda each: each.case == MEAN),
        "Cases": lambda own: _ratios(listed(own)),
        "% of our `matmul`": lambda own: _rates(own, r"(\d+)% of matmul"),
        "% of our copy": lambda own: _rates(own, r"(\d+)% of a copy"),
    }
    table = _table(results, "Format", FORMAT, columns)
    batch = _ratios([each for each in results if "8 x 8" in each.case])
    return f"{table}\n\nA batch of 10,000 products of 8 x 8 has a ratio of {batch}."


def permutation(results):
    *cases, peers, copy = results
    rows = [
        ["The faster of NumPy and PyTorch", _ratios([peers]), _ratios(cases)],
        ["Our plain copy", _ratios([copy]), f"{_rates(cases, r'([0-9]+)%')}%"],
    ]
    return f"{_markdown(['Against', 'Geometric mean', 'Cases'], rows)}\n\nThey move {_rates(cases)} GB/s."


def choice(results):
    *cases, mean = results
    worst = min(each.ratio for each in cases)
    return f"It reaches {mean.ratio:.0%} of that speed in the mean, and {worst:.0%} at worst."


def training(results):
    peer = _against("PyTorch")
    columns = {
        "Time": _times,
        "Over eager PyTorch": _of(peer),
        "Over `jax.jit`": _of(_against("jax")),
    }
    return _table(results, "Step", lambda each: f"{each.case}, {each.format}", columns)


def memory(rows):
    return "\n".join([MEMORY_HEADING, *rows])


def growth(rows):
    return "\n".join([GROWTH_HEADING, *rows])


def models(results):
    def generating(name):
        return lambda each: each.case == "generate" and each.against.startswith(name)

    columns = {
        "Tokens a second": _of(generating(""), _rates),
        "Over llama.cpp at that width": _of(generating("llama")),
        "Over transformers' best": _of(generating("transformers")),
        "A 256-token prompt, over transformers' float32": _of(lambda each: "prompt" in each.case),
    }
    return _table(results, "Format", FORMAT, columns)


def listing(results):
    """A row for each case."""
    columns = {"Time": _times}
    if any(each.rate for each in results):
        columns["Rate"] = lambda own: own[0].rate
    columns |= {"Against": lambda own: own[0].against, "Ratio": _ratios}
    return _table(results, "Work", lambda each: ", ".join(filter(None, (each.case, each.format))), columns)


def rounding(results):
    return _pivot(results, "`+ * /`", FORMAT, lambda each: each.case.rpartition(" ")[2])


def ranges(results):
    """A row for each class of cases."""

    columns = {"GOP/s": _rates} if any(each.rate for each in results) else {}
    columns |= {"Against": lambda own: own[0].against, "Ratio": _ratios}
    return _table(results, "Work", lambda each: f"{each.case}, {each.format}", columns)


def contexts(results):
    def cell(own):
        others = ", ".join(_ratios([each]) for each in own)
        return f"{_rates(own)} ({others})" if own else ""

    return _pivot(results, "Tokens a second", CASE, FORMAT, cell)


def losses(groups):
    """Of results by group: each case that a peer wins."""
    found = {}
    for group, results in groups.items():
        for each in filter(_against(*PEERS), results):
            if each.ratio < LOSS:
                found.setdefault((group, each.case), []).append(each)
    rows = [
        [
            group,
            case,
            *(", ".join(dict.fromkeys(map(part, own))) for part in (FORMAT, attrgetter("against"))),
            _ratios(own),
        ]
        for (group, case), own in found.items()
    ]
    return _markdown(["Group", "Case", "Formats", "Peer", "Ratio"], rows)


TABLES = {
    "matmul": matmul,
    "matvec": by_format,
    "formats": lambda results: _pivot(
        results, "Format", FORMAT, lambda each: f"{each.case}, over {each.against}"
    ),
    "narrow": ranges,
    "rounding": rounding,
    "factorizations": listing,
    "transformations": listing,
    "attention": by_case,
    "convolution": ranges,
    "elementwise": elementwise,
    "total": lambda results: _pivot(results, "Case", CASE, FORMAT),
    "ops": by_case,
    "fused": by_case,
    "jit": listing,
    "sizes": sizes,
    "contraction": contraction,
    "permutation": permutation,
    "choice": choice,
    "training": training,
    "memory": memory,
    "pytorch": listing,
    "models": models,
    "contexts": contexts,
    "mpi": listing,
    "overhead": listing,
    "startup": lambda results: _table(results, "Work", CASE, {"Time": _times}),
    "growth": growth,
}
