"""The cases on a CUDA or HIP GPU, beside PyTorch on the same GPU and the bandwidth of a plain copy."""

import json
import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import anyfloat as af
from anyfloat.runtime.devices import resolve
from benchmarks.results import Result, normal
from benchmarks.timing import race

FORMATS = (
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "e4m3",
    "e5m2",
    "e2m3",
    "e2m1",
    "mxfp8",
    "mxfp4",
    "e5m6",
)
#: Calls between two waits for the GPU.
CALLS = 10


class Sizes(NamedTuple):
    formats: tuple[str, ...]
    elements: int
    sides: tuple[int, ...]
    matrices: tuple[tuple[int, int], ...]
    #: The tokens of attention, and of a model's prompt.
    tokens: int
    #: A Llama's hidden size, layers and vocabulary.
    model: tuple[int, int, int]


#: Large enough that no operand stays in the GPU's cache, and that launching takes a small part of the time.
FULL = Sizes(FORMATS, 1 << 28, (4096, 8192), ((16384, 16384), (65536, 8192)), 4096, (2048, 8, 32000))
#: These only show that the cases run.
TINY = Sizes(("bfloat16",), 1 << 12, (64,), ((64, 256),), 32, (256, 1, 256))
HEAD_DIM = 64
NEW_TOKENS = 32


def write_llama(folder, hidden, layers, vocabulary, device):
    """A checkpoint with random weights, in the proportions of Llama 3.2."""
    config = {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden,
        "num_attention_heads": hidden // HEAD_DIM,
        "num_key_value_heads": hidden // HEAD_DIM // 4,
        "num_hidden_layers": layers,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    }
    layer = {
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (hidden // 4, hidden),
        "self_attn.v_proj": (hidden // 4, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (4 * hidden, hidden),
        "mlp.up_proj": (4 * hidden, hidden),
        "mlp.down_proj": (hidden, 4 * hidden),
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
    }
    shapes = {"embed_tokens": (vocabulary, hidden), "norm": (hidden,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    generator = af.random.default_rng(0)
    tensors = {
        f"model.{name}.weight": generator.normal(len(shape) == 1, 0.02, shape, dtype="bf16", device=device)
        for name, shape in shapes.items()
    }
    af.save(Path(folder, "model.safetensors"), tensors)
    Path(folder, "config.json").write_text(json.dumps(config))


class GpuCases:
    """The CPU may stand in for the GPU, to try the cases out."""

    def __init__(self, name, sizes=FULL):
        self._device = resolve(name)
        self._sizes = sizes
        self._is_gpu = self._device != "cpu"
        if self._is_gpu and not (self._device._queues and torch.cuda.is_available()):
            raise af.DeviceError(f"the benchmark on {name} needs CUDA or HIP, and a PyTorch that can use it")
        self._place = torch.device("cuda", self._device._number) if self._is_gpu else torch.device("cpu")
        torch.set_float32_matmul_precision("highest")
        # The widest case holds about 40 bytes for each element.
        self._elements = min(sizes.elements, 1 << (af.memory.info(self._device).free // 48).bit_length() - 1)
        x = af.ones((256, 256), af.float16, device=self._device)
        self.label = (
            f"{self._device}: {self._device._driver.capabilities.description}; PyTorch {torch.__version__}; "
            f"float16 products by {af.explain(af.matmul, x, x)[0].name}"
        )

    def _normal(self, shape, format, seed=0):
        return normal(shape, format, seed, self._device)

    def _torch(self, shape, format):
        return torch.randn(shape, dtype=getattr(torch, format), device=self._place)

    def _times(self, rounds, **functions):
        def bunch(function):
            for _ in range(CALLS):
                function()
            af.synchronize(self._device)
            if self._is_gpu:
                torch.cuda.synchronize(self._place)

        bunches = {name: partial(bunch, function) for name, function in functions.items()}
        return {
            name: seconds / CALLS for name, seconds in race(bunches, {}, rounds=rounds, seconds=0.05).items()
        }

    @cached_property
    def _copy_bandwidth(self):
        source = self._torch(self._elements, "float32")
        seconds = self._times(3, copy=partial(torch.empty_like(source).copy_, source))["copy"]
        nbytes = source.nbytes
        del source
        torch.cuda.empty_cache()
        return 2 * nbytes / seconds

    def _against_copy(self, case, format, function, operands, rounds):
        moved = sum(each.nbytes for each in (*operands, function(*operands)))
        seconds = self._times(rounds, ours=partial(function, *operands))["ours"]
        return Result(
            case,
            format,
            seconds,
            "a copy",
            moved / self._copy_bandwidth,
            0.85,
            f"{moved / seconds / 1e9:.0f} GB/s",
        )

    def elementwise(self, rounds):
        source = self._normal(self._elements, "float32", 2)
        for format in self._sizes.formats:
            x, y = (self._normal(self._elements, format, seed) for seed in (0, 1))
            yield self._against_copy("add", format, af.add, (x, y), rounds)
            yield self._against_copy("exp", format, af.exp, (x,), rounds)
            yield self._against_copy("cast", format, lambda x, to=format: x.astype(to), (source,), rounds)
            af.memory.empty_cache(self._device)

    def total(self, rounds):
        for format in self._sizes.formats:
            yield self._against_copy("sum", format, af.sum, (self._normal(self._elements, format),), rounds)

    def matmul(self, rounds):
        for format in ("float16", "bfloat16", "float32", "float64", "e4m3", "mxfp4"):
            theirs = format if hasattr(torch, format) else "bfloat16"
            for side in self._sizes.sides[: 1 if format == "float64" else None]:  # most GPUs are slow in it
                ours = partial(af.matmul, *(self._normal((side, side), format, seed) for seed in (0, 1)))
                peer = partial(torch.matmul, *(self._torch((side, side), theirs) for _ in range(2)))
                times = self._times(rounds, ours=ours, peer=peer)
                target = 0.95 if theirs == format else None
                rate = f"{2 * side**3 / times['ours'] / 1e12:.3g} TFLOP/s"
                yield Result(
                    f"matmul {side}", format, times["ours"], f"PyTorch {theirs}", times["peer"], target, rate
                )

    def matvec(self, rounds):
        for shape in self._sizes.matrices:
            x = self._normal(shape[1], "bfloat16", 1)
            peer = partial(torch.mv, self._torch(shape, "bfloat16"), self._torch(shape[1], "bfloat16"))
            for format, target in {"bfloat16": None, "e4m3": None, "q4_0": 3, "mxfp4": 3, "nvfp4": 3}.items():
                w = self._normal(shape, format)
                times = self._times(rounds, ours=partial(af.matmul, x, w.T), peer=peer)
                rate = f"{w.nbytes / times['ours'] / 1e9:.0f} GB/s"
                case = "vector @ {} x {}".format(*shape)
                yield Result(case, format, times["ours"], "PyTorch bfloat16", times["peer"], target, rate)

    def attention(self, rounds):
        tokens = self._sizes.tokens
        # Each case has a batch, heads of queries and of keys, queries, and a head's size.
        cases = {
            "causal": (1, 32, 32, tokens, 128),
            "causal, grouped heads": (1, 32, 8, tokens, 64),
            "decoding, grouped heads": (8, 32, 8, 1, 128),
        }
        for case, (batch, heads, kv_heads, queries, features) in cases.items():
            shapes = [(batch, heads, queries, features), *[(batch, kv_heads, tokens, features)] * 2]
            options = {"is_causal": queries > 1, "enable_gqa": heads != kv_heads}
            for format in ("bfloat16", "float16"):
                ours = [self._normal(shape, format, seed) for seed, shape in enumerate(shapes)]
                theirs = [self._torch(shape, format) for shape in shapes]
                times = self._times(
                    rounds,
                    ours=partial(af.nn.functional.scaled_dot_product_attention, *ours, **options),
                    peer=partial(torch.nn.functional.scaled_dot_product_attention, *theirs, **options),
                )
                work = (2 if queries > 1 else 4) * batch * heads * queries * tokens * features
                rate = f"{work / times['ours'] / 1e12:.3g} TFLOP/s"
                name = f"attention to {tokens} tokens, {case}"
                yield Result(name, format, times["ours"], "PyTorch", times["peer"], 0.6, rate)

    def models(self, rounds):
        """Prefill is set against its GEMMs in PyTorch, and a new token against reading the weights once."""
        hidden, layers, vocabulary = self._sizes.model
        prompt = np.random.default_rng(0).integers(0, vocabulary, self._sizes.tokens // 4).tolist()
        x = self._torch((len(prompt), hidden), "bfloat16")
        weight = self._torch((29 * hidden // 2, hidden), "bfloat16")  # as large as all of a layer's
        products = layers * self._times(rounds, peer=partial(torch.matmul, x, weight.T))["peer"]
        with tempfile.TemporaryDirectory() as folder:
            write_llama(folder, *self._sizes.model, self._device)
            for format in ("bfloat16", "q4_0", "mxfp4"):
                model = af.models.load(folder, dtype=format, device=self._device)
                generate = partial(model.generate, end_tokens=())
                runs = {
                    "prefill": partial(generate, prompt, 1),
                    "first": partial(generate, prompt[:1], 1),
                    "more": partial(generate, prompt[:1], 1 + NEW_TOKENS),
                }
                times = race(runs, {}, rounds=rounds, seconds=0.05)
                seconds = times["prefill"]
                rate = f"{len(prompt) / seconds:.0f} tokens/s"
                name = f"{len(prompt)}-token prompt"
                yield Result(name, format, seconds, "PyTorch's bfloat16 GEMMs", products, None, rate)
                seconds = (times["more"] - times["first"]) / NEW_TOKENS
                reading = model.nbytes / self._copy_bandwidth
                yield Result(
                    "generate", format, seconds, "a copy", reading, None, f"{1 / seconds:.0f} tokens/s"
                )
                self._compare_with_cpu(model, prompt[:16])

    def _compare_with_cpu(self, model, prompt):
        tokens = af.asarray([prompt])
        logits = model(tokens.to_device(self._device)).astype("float32").numpy()
        expected = model.to("cpu")(tokens).astype("float32").numpy()
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        # Activations in bfloat16 round differently after each sum, and each layer adds to that.
        bound = 0.05 if model.dtype is af.bfloat16 else 1e-3
        assert error <= bound, f"the logits differ from the CPU's by {error:.2g} of their norm"

    def dlpack(self, rounds):
        """Each library reads what the other has only just queued, so a missing wait gives old values."""
        for format in ("float32", "bfloat16", "float8_e4m3fn"):
            side_stream = torch.cuda.Stream(self._place) if self._is_gpu else None
            with torch.cuda.stream(side_stream):
                theirs = torch.full((self._elements // 4,), 3.0, device=self._place).to(
                    getattr(torch, format)
                )
                ours = af.from_dlpack(theirs)
                assert (ours.device, ours.dtype) == (self._device, af.dtype(format))
                ours += ours
                back = torch.from_dlpack(ours)
                assert back.data_ptr() == theirs.data_ptr(), f"{format} was copied"
                assert bool((back.float() == 6).all()), f"{format} has wrong values"
            times = self._times(
                rounds,
                ours=lambda x=theirs: torch.from_dlpack(af.from_dlpack(x)),
                peer=lambda x=theirs: torch.from_dlpack(torch.from_dlpack(x)),
            )
            yield Result("DLPack there and back", format, times["ours"], "PyTorch alone", times["peer"], None)
