"""SmolLM2-135M beside transformers and llama.cpp, which must have been built for this processor."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import anyfloat as af
from benchmarks.results import Result
from benchmarks.timing import race

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 64
PROMPT_TOKENS = 256
#: Our format and `compute=`, llama.cpp's format of that width, and the aim against it.
CASES = (
    ("float32", None, None, None),
    ("float16", None, "F16", 1),
    ("bfloat16", None, "F16", 1),
    ("q8_0", "q8_0", "Q8_0", 1),
    ("q8_0", None, "Q8_0", None),
    ("mxfp8", None, "Q8_0", None),
    ("q4_0", "q8_0", "Q4_0", 0.9),
    ("q4_0", None, "Q4_0", None),
    ("mxfp4", "q8_0", "Q4_0", 0.9),
    ("mxfp4", None, "Q4_0", None),
    ("nvfp4", None, "Q4_0", None),
)
_PROMPT = np.random.default_rng(0).integers(100, 20_000, PROMPT_TOKENS).tolist()


def write_gguf(path, model, kind):
    """Every matrix in one format.

    The heads' features keep our order, which changes the text and not the time.
    """
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, x in model.state_dict().items():
        type = gguf.GGMLQuantizationType[kind if x.ndim == 2 else "F32"]
        data = gguf.quantize(x.astype("float32").numpy(), type)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_runner(path, has_flash, context=512):
    """A function of a prompt and a count, which yields after each new token."""
    import llama_cpp

    threads = af.get_num_threads()
    made = llama_cpp.Llama(
        str(path),
        n_ctx=context,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=has_flash,
        use_mmap=False,
        verbose=False,
    )

    def stream(tokens, count):
        made.reset()
        for _ in range(count):
            made.eval(tokens)
            logits = llama_cpp.llama_get_logits_ith(made.ctx, -1)
            tokens = [int(np.ctypeslib.as_array(logits, (made.n_vocab(),)).argmax())]
            yield tokens

    return stream


def _llama_cpp(path, has_flash):
    stream = llama_cpp_runner(path, has_flash)
    return lambda tokens, count: list(stream(tokens, count))


def _transformers(format):
    import torch
    import transformers

    torch.set_num_threads(af.get_num_threads())
    made = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=getattr(torch, format))

    def generate(tokens, count):
        ids = torch.tensor([tokens])
        with torch.inference_mode():
            made.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=count,
                min_new_tokens=count,
                do_sample=False,
            )

    return generate


def _ours(format, compute):
    return partial(af.models.load(NAME, dtype=format, compute=compute).generate, end_tokens=())


def models(rounds, cases=CASES):
    """Times are for one token. The time of a prompt of one token is taken off that of generating."""
    ours = {(format, compute): _ours(format, compute) for format, compute, _, _ in cases}
    others = {each: _transformers(each) for each in ("float32", "bfloat16", "float16")}
    with tempfile.TemporaryDirectory() as folder:
        for kind in {kind for _, _, kind, _ in cases if kind}:
            write_gguf(Path(folder, kind), af.models.load(NAME), kind)
            others |= {(kind, each): _llama_cpp(Path(folder, kind), each) for each in (False, True)}
    every = ours | others
    counts = {key: NEW_TOKENS // 4 if isinstance(key, str) else NEW_TOKENS for key in every}
    runs = {
        (key, more): partial(each, _PROMPT[:1], 1 + more)
        for key, each in every.items()
        for more in (0, counts[key])
    }
    wholes = race(runs, {}, rounds=rounds)
    times = {key: (wholes[key, count] - wholes[key, 0]) / count for key, count in counts.items()}
    best = min((key for key in others if isinstance(key, str)), key=times.get)
    prompts = race({key: partial(every[key], _PROMPT, 1) for key in (*ours, "float32")}, {}, rounds=rounds)
    for format, compute, kind, target in cases:
        name = format + f", compute={compute}" * bool(compute)
        seconds = times[format, compute]
        rate = f"{1 / seconds:.0f} tokens/s"
        yield Result("generate", name, seconds, f"transformers {best}", times[best], 3, rate)
        if kind:
            yield Result(
                "generate",
                name,
                seconds,
                f"llama.cpp {kind}",
                min(times[kind, False], times[kind, True]),
                target,
                rate,
            )
        seconds = prompts[format, compute]
        rate = f"{PROMPT_TOKENS / seconds:.0f} tokens/s"
        yield Result(
            f"{PROMPT_TOKENS}-token prompt",
            name,
            seconds,
            "transformers float32",
            prompts["float32"],
            1,
            rate,
        )
