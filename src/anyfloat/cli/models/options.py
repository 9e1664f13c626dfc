"""The options of `generate` and `convert`."""

import argparse
from collections.abc import Callable

from anyfloat.errors import ArgumentError
from anyfloat.sweep.entries import split_outside_brackets

_DTYPE = "a format such as bf16, q8_0 or mxfp4, a mix such as '*.mlp.*=mxfp4,*=q8_0', or a sweep's row"
_COMPUTE = "round activations to this format before they meet a matrix, such as q8_0"
_THREADS = "how many CPU threads to use"
_CONVERSIONS = """\
IN is one of:
  a model         a hub name, a folder or a GGUF file. OUT is a folder that generate and
                  af.models.load open with no network, a .gguf file for llama.cpp, or with
                  --to compressed-tensors a folder for transformers and vLLM
  a tensor file   .safetensors, .gguf, .npz or a shard index: its matrices are converted into the
                  file OUT. With a config.json beside it, it may stand for a model

For example:
  anyfloat convert MODEL small.gguf --max-size 90MB
  anyfloat convert MODEL small --dtype mxfp4 --calibrate
  anyfloat convert MODEL small --dtype int4 --calibrate --to compressed-tensors

Nothing is ever overwritten: OUT must be new, or an empty folder.
"""


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "generate",
        help="write text with a language model in any format",
        description="Stream a model's text to stdout, and its size and speed to stderr.",
    )
    parser.set_defaults(run=_generate)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    # With nargs="?", argparse before 3.12 would give up on a prompt that follows an option.
    add("prompt", metavar="[PROMPT]", help="(default, or -: read it from stdin)").required = False
    add("--file", metavar="FILE", help="read the prompt from a text file")
    add("--dtype", metavar="F", help=f"{_DTYPE} (default: the checkpoint's)")
    add("--compute", metavar="F", help=_COMPUTE)
    add("--device", metavar="D", help="where to run (default: cpu)")
    add("--max-new-tokens", metavar="N", type=int, help="(default: 256, or what the context has room for)")
    add("--temperature", metavar="T", type=float, help="(default: 0, greedy; 1 with any of the next three)")
    add("--top-k", metavar="K", type=int, help="sample from the K likeliest tokens")
    add("--top-p", metavar="P", type=float, help="sample from the likeliest tokens that reach P together")
    add("--min-p", metavar="P", type=float, help="sample from tokens at least P times as likely as the best")
    add("--repetition-penalty", metavar="R", type=float, help="above 1, weakens tokens that came before")
    add("--seed", metavar="N", type=int, help="for the same sample again (default: a new one each time)")
    add("--system", metavar="TEXT", help="the chat's system message")
    add(
        "--variable",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="a variable of the chat template, as JSON or text, such as enable_thinking=false; repeatable",
    )
    add("--raw", action="store_true", help="continue the prompt as it is, without the chat template")
    add("--threads", metavar="N", type=int, help=_THREADS)

    parser = add_parser(
        "convert",
        help="save a model or a tensor file in another format",
        description="Convert weight matrices, and save them packed.",
        epilog=_CONVERSIONS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=_convert)
    add = parser.add_argument
    add("source", metavar="IN", help="what to read; see below")
    add("target", metavar="OUT", help="the new folder or file")
    add("--dtype", metavar="F", help=f"{_DTYPE}. In a search, the layers that it names are fixed")
    add("--to", choices=("gguf", "compressed-tensors"), help="(default: gguf if OUT ends in .gguf)")
    add("--calibrate", action="store_true", help="round a language model with error feedback, as GPTQ does")
    add("--max-size", metavar="N", help="search for the best calibrated mix within this size, such as 90MB")
    add("--max-kl", metavar="X", type=float, help="search for the smallest one within this KL divergence")
    add("--formats", metavar="a,b", help="what a search chooses from (default: what OUT can hold)")
    add("--text", metavar="FILE", help="the text to calibrate and verify on (default: built-in ones)")
    add("--tokens", metavar="N", type=int, help="calibrate on at most this much of it (default: 16384)")
    add("--compute", metavar="F", help=f"{_COMPUTE}; a model's folder remembers it")
    add("--threads", metavar="N", type=int, help=_THREADS)


def _generate(options: argparse.Namespace) -> None:
    from anyfloat.cli.models.generating import run_generate

    _set_threads(options.threads)
    run_generate(options, _weights_formats(options))


def _convert(options: argparse.Namespace) -> None:
    from anyfloat.cli.models.converting import run_convert
    from anyfloat.cli.terminal import unwinding_if_terminated

    _set_threads(options.threads)
    with unwinding_if_terminated():
        run_convert(options, _weights_formats(options))


def _set_threads(count: int | None) -> None:
    if count is not None:
        from anyfloat import set_num_threads

        set_num_threads(count)


def _weights_formats(options: argparse.Namespace) -> str | dict[str, str] | None:
    """Read `--dtype`. What follows an @, as in a sweep's row, becomes `--compute`."""
    if options.dtype is None:
        return None
    weights, *computes = split_outside_brackets(options.dtype, "@")
    if computes:
        if len(computes) > 1 or not computes[0] or options.compute is not None:
            raise ArgumentError("--dtype: give the activations one format, after an @ or as --compute")
        options.compute = computes[0]
    return format_choice(weights)


def format_choice(text: str) -> str | dict[str, str]:
    """A model's `dtype=` from the command line.

    >>> format_choice("*.mlp.*=mxfp4, *=q8_0")
    {'*.mlp.*': 'mxfp4', '*': 'q8_0'}
    >>> format_choice("q8_0+*.mlp.*=mxfp4")
    {'*': 'q8_0', '*.mlp.*': 'mxfp4'}
    """
    terms = split_outside_brackets(text, "+")
    pairs = [
        split_outside_brackets(each, "=") for term in terms for each in split_outside_brackets(term, ",")
    ]
    if len(pairs) == len(pairs[0]) == 1:
        return pairs[0][0]
    if len(terms) > 1 and len(pairs[0]) == 1:
        pairs[0].insert(0, "*")
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ArgumentError(f"--dtype takes {_DTYPE}; got {text!r}")
    if len(choice := {pair[0]: pair[1] for pair in pairs}) < len(pairs):
        raise ArgumentError(f"--dtype has a pattern twice in {text!r}; give each one format")
    return choice
