"""Rendering a chat template, which is a stranger's text.

Jinja's sandbox keeps a template from Python's objects, but not from looping for ever or filling the memory.
So this file runs as a process of its own, which has limits, and imports nothing of anyfloat.
"""

import json
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

_SECONDS = 10
_MEMORY_BYTES = 1 << 30
_MOST_CHARACTERS = 1 << 22


class Failure(Exception):
    """A template could not be rendered. The message says what it did."""


def rendered(template: str, variables: dict[str, Any]) -> str:
    request = json.dumps([template, variables]).encode()
    try:
        done = subprocess.run(
            [sys.executable, "-P", __file__], input=request, capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"it did not end within {_SECONDS} seconds") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise Failure(lines[-1][:300] if lines else f"it ended with status {done.returncode}")
    return str(json.loads(done.stdout.splitlines()[-1]))


def _environment() -> Any:
    """A sandboxed Jinja environment, with what transformers gives its templates."""
    from jinja2 import TemplateError, exceptions, ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: parser.Parser) -> list[nodes.Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    class Sandbox(sandbox.ImmutableSandboxedEnvironment):
        def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
            """Refuse an unsafe attribute, in whose place Jinja would print nothing."""
            raise exceptions.SecurityError(f"it reaches for the attribute {attribute!r}")

    def raise_exception(message: object) -> NoReturn:
        raise TemplateError(str(message))

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols])
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return environment


def _serve() -> None:
    request = sys.stdin.buffer.read()
    environment = _environment()
    if sys.platform != "win32":
        import resource

        # The limit on time also ends a process whose parent has gone.
        for kind, most in ((resource.RLIMIT_AS, _MEMORY_BYTES), (resource.RLIMIT_CPU, 2 * _SECONDS)):
            with suppress(ValueError, OSError):
                resource.setrlimit(kind, (most, most))
    template, variables = json.loads(request)
    try:
        text = environment.from_string(template).render(variables)
    except MemoryError:
        sys.exit("it asks for too much memory")
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
    if len(text) > _MOST_CHARACTERS + 2 * len(request):
        sys.exit(f"it writes {len(text)} characters")
    print(json.dumps(text))


if __name__ == "__main__":
    _serve()
