"""The options of `sweep`."""

import argparse
from collections.abc import Callable

from anyfloat.cli.sweeping import run_sweep

_TARGETS = """\
TARGET is one of:
  a language model   a hub name (owner/name), or a folder with its config and tokenizer:
                     perplexity, KL divergence, top-1 agreement, size and speed
  (nothing)          a built-in transformer layer
  a checkpoint       .safetensors, a shard index, .npz, .npy, or a folder with one:
                     each weight matrix is multiplied in each format
  file.py:function   your own code, for example

      def inputs():
          return af.random.normal(size=(64, 512)), af.random.normal(size=(256, 512))

      def function(x, w):      # x and w arrive in each format
          return af.tanh(x @ w.T)

  or a function that is given the format: def function(dtype)

For a language model, each of --formats is one of:
  q4_0                      the format of the weights
  q4_0@q8_0                 and that of the activations that meet them
  'q4_0+*.down_proj=q8_0'   a mix, with any number of +PATTERN=FORMAT
  w8a8, w4a16, fp8, ...     a usual recipe
  stored                    the checkpoint as it is served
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
    sweep.add_argument("--device", metavar="D", help="where to run (default: cpu)")
    sweep.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    sweep.add_argument("--plot", metavar="FILE", help="draw error against size and time (.png, .svg, .pdf)")
    model = sweep.add_argument_group("for a language model")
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
        "--layers",
        action="store_true",
        default=None,
        help="rank the matrices by what each loses (default: in mxfp4)",
    )
    model.add_argument(
        "--max-kl", type=float, metavar="X", help="find the smallest mix of formats within this divergence"
    )
    model.add_argument("--save", metavar="FOLDER", help="write that mix as a model")
    sweep.set_defaults(run=run_sweep)
