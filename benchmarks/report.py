"""Measures each group in a process of its own, and writes docs/performance.md.

The results are kept in build/, so that naming some groups measures only those again.
"""

import argparse
import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from string import Template

import anyfloat as af
from anyfloat.runtime.devices import CPU
from benchmarks import tables
from benchmarks.results import Result

ROOT = Path(__file__).parent.parent
PACKAGES = (
    "numpy",
    "ml_dtypes",
    "torch",
    "jax",
    "pytblis",
    "transformers",
    "llama-cpp-python",
    "onnxruntime",
    "pychop",
    "softposit",
    "llvmlite",
)
#: The arguments of those that are not just a group of `python -m benchmarks`.
ARGUMENTS = {"choice": ["choice", "--quick"]}
#: Small sizes have a table of their own, and the others have no ratios.
NOT_IN_LOSSES = ("sizes", "memory", "growth")


def _version(package):
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def _setting():
    """What results must share to stand on one page."""
    record = CPU._driver.capabilities
    return {
        "hardware": f"{af.get_num_threads()} threads on {record.description}, with {record.details['code']}",
        "versions": ", ".join([f"Python {sys.version.split()[0]}", *map(_version, PACKAGES)]),
    }


def _measured(group, rounds):
    """None if it cannot be run here."""
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        *ARGUMENTS.get(group, [group]),
        "--json",
        f"--rounds={rounds}",
    ]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    return None if done.returncode else [*map(json.loads, done.stdout.splitlines())]


def page(setting, groups):
    results = {
        group: [each if isinstance(each, str) else Result(**each) for each in own]
        for group, own in groups.items()
    }
    parts = {
        group: table(results[group]) if group in results else "This was not measured."
        for group, table in tables.TABLES.items()
    }
    losses = tables.losses(
        {group: results[group] for group in tables.TABLES if group in results and group not in NOT_IN_LOSSES}
    )
    template = Template((ROOT / "benchmarks" / "report_template.md").read_text("utf-8"))
    return template.substitute(setting | parts, losses=losses)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(tables.TABLES)}")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    parser.add_argument("--missing", action="store_true", help="measure only the groups that have no results")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(tables.TABLES):
        parser.error(f"unknown group {unknown.pop()}")
    store = ROOT / "build" / "benchmarks.json"
    setting = _setting()
    kept = json.loads(store.read_text()) if store.exists() else {}
    groups = kept["groups"] if kept.get("setting") == setting else {}
    failed = []
    for group in options.groups or [
        each for each in tables.TABLES if not (options.missing and each in groups)
    ]:
        print(f"measuring {group}", flush=True)
        if (results := _measured(group, options.rounds)) is None:
            failed.append(group)
            groups.pop(group, None)
        else:
            groups[group] = results
        store.parent.mkdir(exist_ok=True)
        store.write_text(json.dumps({"setting": setting, "groups": groups}))
    (ROOT / "docs" / "performance.md").write_text(page(setting, groups), "utf-8")
    return f"could not measure {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
