"""llama.cpp's token ids and logits for a GGUF file, from its library in a process of its own.

GGML_LIBRARY names the libggml-base of an installation that has `bin`, `lib` and `include`.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

_SCALARS = {"bool": ctypes.c_bool, "float": ctypes.c_float, "size_t": ctypes.c_size_t}
_POINTER = ctypes.c_void_p
_INT = ctypes.c_int32


class Result(NamedTuple):
    #: The ids of each text, with any start token. Special tokens in a text are recognised.
    ids: list
    #: An array of (tokens, vocab_size) for each row.
    logits: list
    end_tokens: list
    chat_template: str | None


def _root():
    return Path(os.environ["GGML_LIBRARY"]).parents[1]


def _called(*command, given=""):
    done = subprocess.run([*map(str, command)], input=given, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"llama.cpp failed with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def program(name, *arguments):
    """Run a program such as llama-quantize, and give what it prints."""
    return _called(_root() / "bin" / name, *arguments)


def run(path, *, texts=(), rows=(), wide_cache=False, threads=1):
    """Tokenize `texts`, and run the model on each row of ids from an empty cache.

    By default the cache and attention are llama.cpp's own. `wide_cache` makes them float32.
    """
    rows = [[int(each) for each in row] for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        request = json.dumps([str(path), folder, list(texts), rows, wide_cache, threads])
        answer = json.loads(_called(sys.executable, "-P", __file__, given=request))
        return Result(logits=[np.load(Path(folder, f"{n}.npy")) for n in range(len(rows))], **answer)


def _structure(name):
    """A struct as llama.h has it, since its fields change from release to release."""
    header = re.sub(r"//.*", "", (_root() / "include" / "llama.h").read_text(encoding="utf-8"))
    fields = []
    for kind, field in re.findall(
        r"([^;]*?)(\w+)\s*;", re.search(rf"struct {name} {{(.*?)}}", header, re.S)[1]
    ):
        is_pointer = "*" in kind or "callback" in kind or "llama_context " in kind
        fields.append((field, _POINTER if is_pointer else _SCALARS.get(kind.strip(), _INT)))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


class _Model:
    def __init__(self, path):
        self._library = ctypes.CDLL(str(next((_root() / "lib").glob("libllama.[sd]*"))))
        self.call("backend_init", None)
        options = self.call("model_default_params", _structure("llama_model_params"))
        options.n_gpu_layers = 0
        self.handle = _POINTER(self.call("model_load_from_file", _POINTER, os.fsencode(path), options))
        if not self.handle:
            sys.exit("it cannot load the model")
        self.vocabulary = _POINTER(self.call("model_get_vocab", _POINTER, self.handle))
        self.size = self.call("vocab_n_tokens", _INT, self.vocabulary)

    def call(self, name, result, *arguments):
        function = getattr(self._library, f"llama_{name}")
        function.restype = result
        return function(*arguments)

    def ids(self, text):
        data = text.encode()
        ids = (_INT * (3 * len(data) + 8))()
        return ids[: self.call("tokenize", _INT, self.vocabulary, data, len(data), ids, len(ids), True, True)]

    def logits(self, row, wide_cache, threads):
        options = self.call("context_default_params", _structure("llama_context_params"))
        options.n_ctx = options.n_batch = max(len(row), 32)
        options.n_threads = options.n_threads_batch = threads
        if wide_cache:
            options.type_k = options.type_v = options.flash_attn_type = 0
        context = _POINTER(self.call("init_from_model", _POINTER, self.handle, options))
        ids = (_INT * len(row))(*row)
        wanted = (ctypes.c_int8 * len(row))(*[1] * len(row))
        batch = self.call("batch_get_one", _structure("llama_batch"), ids, len(row))
        batch.logits = ctypes.addressof(wanted)
        if not context or self.call("decode", _INT, context, batch):
            sys.exit("it cannot run the model")
        logits = self.call("get_logits", ctypes.POINTER(ctypes.c_float), context)
        logits = np.ctypeslib.as_array(logits, (len(row), self.size)).copy()
        self.call("free", None, context)
        return logits


def _serve(path, folder, texts, rows, wide_cache, threads):
    model = _Model(path)
    for number, row in enumerate(rows):
        np.save(Path(folder, f"{number}.npy"), model.logits(row, wide_cache, threads))
    ends = [n for n in range(model.size) if model.call("vocab_is_eog", ctypes.c_bool, model.vocabulary, n)]
    template = model.call("model_chat_template", ctypes.c_char_p, model.handle, None)
    return {
        "ids": [*map(model.ids, texts)],
        "end_tokens": ends,
        "chat_template": template and template.decode(),
    }


if __name__ == "__main__":
    print(json.dumps(_serve(*json.load(sys.stdin))))
