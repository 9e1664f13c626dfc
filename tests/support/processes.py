"""Running a program in a Python of its own."""

import os
import subprocess
import sys
import textwrap


def run_python(program, *, timeout=240, **variables):
    """What it prints. It must end by itself, with status 0 and nothing on stderr."""
    done = subprocess.run(
        [sys.executable, "-c", "import anyfloat as af, numpy as np\n" + textwrap.dedent(program)],
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()
