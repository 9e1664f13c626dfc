"""The options of `sweep`."""

import argparse
from collections.abc import Callable, Sequence

from anyfloat.cli.sweep.running import run_sweep
from anyfloat.formats import ROUNDING_MODES

_TARGETS = """\
TARGET is one of:
  a language model   a hub name (owner/name), a .gguf file, or a folder with config and tokenizer:
                     perplexity, KL divergence, top-1 agreement, size and speed
  any other model    the same for whatever transformers loads, with anyfloat[transformers]
  (nothing)          a built-in transformer layer
  a checkpoint       .safetensors, a shard index, .npz, .npy, or a folder with one:
                     each weight matrix is multiplied in each format
  file.py:function   your own code, for example

      def inputs():
          return af.random.normal(size=(64, 512)), af.random.normal(size=(256, 512))

      def function(x, w):      # x and w arrive in each format
          return af.tanh(x @ w.T)

  or a function that is given the format, def function(dtype); or a module.
  The code may be anyfloat's, NumPy's or PyTorch's.

  file.py            a whole NumPy script, judged by the worst of the arrays that it or its main() leaves
  file.py:name       the same, judged by that variable

  What follows -- is for the file itself, as in: anyfloat sweep file.py -- --steps 10

For a model, each of --formats is one of:
  q4_0                      the format of the weights
  q4_0@q8_0                 and that of the activations that meet them
  'q4_0+*.down_proj=q8_0'   a mix, with any number of +PATTERN=FORMAT
  w8a8, w4a16, fp8, ...     a usual recipe
  stored                    the checkpoint as it is served
  small.gguf, ./folder      another file of the same model, as it is served
"""


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    sweep = add_parser(
        "sweep",
        help="find out which format a model or a computation can afford",
        description="Run a model or a computation in each format; show its error, size and speed.",
        epilog=_TARGETS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    sweep.add_argument("target", nargs="?", metavar="TARGET", help="what to run; see below")
    sweep.add_argument(
        "--formats", metavar="a,b", help="such as bf16,e4m3,mxfp4,e5m6 (default: float32 to fp4)"
    )
    sweep.add_argument("--rounding", choices=ROUNDING_MODES, metavar="MODE", help="such as stochastic or up")
    sweep.add_argument("--device", metavar="D", help="where to run (default: cpu)")
    sweep.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    sweep.add_argument("--plot", metavar="FILE", help="draw error against size and time (.png, .svg, .pdf)")
    sites = sweep.add_argument_group("for each weight of a model, or each line of your own code")
    sites.add_argument(
        "--layers",
        action="store_true",
        default=None,
        help="show its range and its share of the error (default: in mxfp4 for weights, float16 for lines)",
    )
    sites.add_argument("--max-error", type=float, metavar="X", help="find the smallest mix within this error")
    sites.add_argument("--max-kl", type=float, metavar="X", help="the same, for a model that gives logits")
    sites.add_argument(
        "--max-size",
        "--max-bytes",
        dest="max_size",
        metavar="N",
        help="find the best mix within this size, such as 90MB",
    )
    model = sweep.add_argument_group("for a model")
    model.add_argument("--images", nargs="+", metavar="PATH", help="image files, or folders of them")
    model.add_argument("--inputs", metavar="FILE", help="its arguments as .npz or .safetensors, or a .wav")
    model.add_argument("--text", metavar="FILE", help="the text to predict (default: a built-in one)")
    model.add_argument(
        "--tokens",
        type=int,
        metavar="N",
        help="use at most this much of it (default: 1024; 256 with --layers, 3072 with --max-kl)",
    )
    model.add_argument(
        "--compute",
        metavar="F",
        help="round activations to F before each matrix; for one row, write q4_0@q8_0 in --formats",
    )
    model.add_argument(
        "--keep-head",
        action="store_true",
        default=None,
        help="leave the embedding and the output head as they are stored, with unrounded inputs",
    )
    model.add_argument("--kv-cache", metavar="F", help="the format of every row's KV cache, such as e4m3")
    model.add_argument(
        "--calibrate",
        action=argparse.BooleanOptionalAction,
        help="round weights with error feedback, as GPTQ does (default: only in a language model's search)",
    )
    model.add_argument("--calibration-text", metavar="FILE", help="(default: a built-in one)")
    model.add_argument("--calibration-tokens", metavar="N", type=int, help="use at most this much of it")
    model.add_argument("--to", choices=("gguf", "compressed-tensors"), help="keep to what this can hold")
    model.add_argument("--save", metavar="PATH", help="write the mix as a model's folder or a .gguf file")
    sweep.add_argument("--script-argument", action="append", default=[], help=argparse.SUPPRESS)
    sweep.set_defaults(run=run_sweep)


def with_script_arguments(words: Sequence[str]) -> list[str]:
    """Make options of the words that follow a script and a `--`, which argparse would take for targets."""
    end = words.index("--") if "--" in words else len(words)
    if list(words[:1]) != ["sweep"] or not any(".py" in each for each in words[:end]):
        return list(words)
    return [*words[:end], *(f"--script-argument={each}" for each in words[end + 1 :])]
