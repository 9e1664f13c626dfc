"""`anyfloat generate`."""

import argparse
import io
import json
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from anyfloat import models
from anyfloat.errors import ArgumentError, ModelError, ShapeError
from anyfloat.models.architectures.sampling import Sampler
from anyfloat.models.checkpoints.choices import Choice
from anyfloat.models.reading import decoded, read_json, read_text
from anyfloat.models.sources import Source
from anyfloat.models.text.prefixes import first_tokens
from anyfloat.sweep.tables import bytes_text

_USUAL_NEW_TOKENS = 256
#: As text, Python's spellings would all count as true in a template.
_CONSTANTS = {"True": True, "False": False, "None": None}


def run_generate(options: argparse.Namespace, dtype: Choice) -> None:
    # What can be refused without the weights is, since they may take minutes to fetch.
    is_narrowed = any(each is not None for each in (options.top_k, options.top_p, options.min_p))
    sampling = {
        "temperature": float(is_narrowed) if options.temperature is None else options.temperature,
        "top_k": options.top_k,
        "top_p": 1 if options.top_p is None else options.top_p,
        "min_p": 0 if options.min_p is None else options.min_p,
        "repetition_penalty": 1 if options.repetition_penalty is None else options.repetition_penalty,
        "seed": secrets.randbits(63) if options.seed is None else options.seed,
    }
    Sampler(**sampling)
    if options.max_new_tokens is not None and options.max_new_tokens < 1:
        raise ArgumentError(f"generate: --max-new-tokens must be at least 1, got {options.max_new_tokens}")
    variables = template_variables(options.variable)
    text = _prompt(options)
    config = read_json(Source(options.model).needed("config.json"))
    tokenizer = models.load_tokenizer(options.model)
    _check_length(tokenizer, text, config.get("max_position_embeddings", config.get("n_positions")))
    prompt = _encoded(tokenizer, text, options, variables)

    model = models.load(options.model, dtype=dtype, device=options.device, compute=options.compute)
    if not isinstance(model, models.LanguageModel):
        raise ModelError(f"generate: {options.model} is a {type(model).__name__}; give a language model")
    if (room := model.context_length - len(prompt)) < 1:
        raise ShapeError(
            f"generate: the prompt's {len(prompt)} tokens leave no room in the model's context length of "
            f"{model.context_length}; shorten it"
        )
    tokens = model.stream(prompt, options.max_new_tokens or min(room, _USUAL_NEW_TOKENS), **sampling)
    formats = ", ".join(sorted({str(each) for each in model.formats.values()}))
    print(f"{options.model}: {bytes_text(model.nbytes)} in {formats} on {model.device}", file=sys.stderr)

    seconds: list[float] = []

    def timed() -> Iterator[int]:
        start = time.perf_counter()
        for token in tokens:
            seconds.append(time.perf_counter() - start)
            if token not in model.end_tokens:
                yield token
            start = time.perf_counter()

    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what the terminal cannot show
        sys.stdout.reconfigure(errors="replace")
    try:
        for piece in tokenizer.decode_stream(timed(), after=prompt, special=False):
            print(piece, end="", flush=True)
    finally:
        if seconds:
            print(flush=True)
    print(_speeds(len(prompt), seconds), file=sys.stderr)


def _prompt(options: argparse.Namespace) -> str:
    if options.file is not None and options.prompt is not None:
        raise ArgumentError("generate: give a prompt or --file, not both")
    if options.file is not None:
        text = read_text(options.file)
    elif options.prompt not in (None, "-"):
        text = options.prompt
    elif sys.stdin is None or (options.prompt is None and sys.stdin.isatty()):
        raise ArgumentError("generate: give a prompt after the model, with --file, or on stdin")
    else:
        text = decoded(sys.stdin.buffer.read(), "generate: stdin")
    if not text.strip():
        raise ArgumentError("generate: the prompt is empty; give some text")
    # The line ending that an editor or echo adds is not meant as a part of the prompt.
    return text if text is options.prompt else text.removesuffix("\n")


def _check_length(tokenizer: models.Tokenizer, text: str, context_length: object) -> None:
    """Refuse a prompt that is far too long before all of it is tokenized."""
    if isinstance(context_length, int) and 0 < 2 * context_length < len(text):
        ids, _ = first_tokens(tokenizer, text.strip(), 2 * context_length)
        if len(ids) == 2 * context_length:
            raise ShapeError(
                f"generate: the prompt has {len(ids)} tokens or more, which pass the model's context length "
                f"of {context_length}; shorten it"
            )


def template_variables(assignments: Sequence[str]) -> dict[str, Any]:
    """The variables of `--variable`. A value is JSON if it reads as that, and otherwise text.

    >>> template_variables(["enable_thinking=false", "date_string=1 May 2026", 'year="2026"'])
    {'enable_thinking': False, 'date_string': '1 May 2026', 'year': '2026'}
    """
    variables: dict[str, Any] = {}
    for each in assignments:
        name, equals, text = each.partition("=")
        if not equals or not name.isidentifier():
            raise ArgumentError(
                f"generate: --variable takes NAME=VALUE, such as enable_thinking=false; got {each!r}"
            )
        if name == "messages":
            raise ArgumentError("generate: --variable cannot set messages; give a prompt and any --system")
        if name in variables:
            raise ArgumentError(f"generate: --variable sets {name} twice; give it one value")
        try:
            variables[name] = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            variables[name] = _CONSTANTS.get(text, text)
    return variables


def _encoded(
    tokenizer: models.Tokenizer, text: str, options: argparse.Namespace, variables: dict[str, Any]
) -> list[int]:
    if not options.raw and tokenizer.has_chat_template:
        system = [] if options.system is None else [{"role": "system", "content": options.system}]
        return tokenizer.chat([*system, {"role": "user", "content": text}], **variables)
    if options.system is not None or variables:
        option = "--variable" if options.system is None else "--system"
        cause = "--raw leaves it out" if options.raw else f"{options.model} has none"
        raise ArgumentError(f"generate: {option} needs a chat template, and {cause}; put it in the prompt")
    return tokenizer.encode(text)


def _speeds(prompt_length: int, seconds: list[float]) -> str:
    """Describe the speeds of prefill and decode.

    The first new token comes of prefill, and the second pays for capturing the decode step.
    """
    steps = seconds[2:] or seconds[1:]
    rate = f", {len(steps) / sum(steps):.1f} tokens/s" if steps else ""
    return (
        f"prompt: {prompt_length} tokens, {prompt_length / seconds[0]:.1f} tokens/s; "
        f"generated: {len(seconds)} tokens{rate}"
    )
