"""What a new user does first, checked against NumPy. It needs only the package and its own dependencies.

Run it with the Python that is to be checked, from a folder that may be written to.
"""

import json
import subprocess
import sys
from importlib import resources

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import anyfloat as af

generator = np.random.default_rng(0)


def formats():
    values = generator.uniform(0.1, 5, (600, 512)).astype(np.float32)
    for scalar in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn):
        x, exact = af.asarray(values).astype(scalar), values.astype(scalar).astype(np.float64)
        assert_array_equal(x.numpy().astype(np.float64), exact)
        assert_allclose(x.sum(1, dtype="float32").numpy(), exact.sum(1), rtol=512 * 2.0**-24)
    assert_allclose(af.exp(af.asarray(values)).numpy(), np.exp(values.astype(float)), rtol=2 * 2.0**-23)


def contractions():
    a, b = (generator.integers(-4, 5, shape).astype(np.float32) for shape in ((6, 20, 96), (70, 96)))
    for format in ("e5m6", "mxfp4"):
        result = af.einsum("abk,ck->cba", af.asarray(a), af.asarray(b).astype(format))
        assert_array_equal(result.numpy(), np.einsum("abk,ck->cba", a, b))


def training():
    x, y, w = (generator.normal(size=shape).astype(np.float32) for shape in ((32, 8), (32, 2), (2, 8)))
    model = af.nn.Linear(8, 2, bias=False)
    model.load_state_dict({"weight": af.asarray(w)})
    optimizer = af.optim.SGD(model.parameters(), lr=0.125)

    @af.jit
    def step(x, y):
        optimizer.zero_grad()
        af.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()

    for _ in range(4):
        step(af.asarray(x), af.asarray(y))
        w = w - 0.125 * 2 * (x.astype(float) @ w.T - y).T @ x / y.size
    assert_allclose(model.weight.detach().numpy(), w, atol=1e-5)


def files():
    for values in ([0.5, -6], [3, 1.5]):  # the second replaces the first
        af.save("x.safetensors", {"x": af.asarray(values).astype("mxfp4")})
        assert af.load("x.safetensors")["x"].tolist() == values


def package_data():
    package = resources.files("anyfloat")
    assert package.joinpath("py.typed").is_file()
    assert len(package.joinpath("sweep/language/text.txt").read_text("utf-8")) > 1000
    assert "fn " in af.explain(af.divide, af.ones(4), af.ones(4), target="webgpu")[0].source


def commands():
    def output(*arguments):
        return subprocess.check_output([sys.executable, "-m", "anyfloat", *arguments], text=True)

    assert "device cpu: " in output("info")
    rows = json.loads(output("sweep", "--formats", "float32,bfloat16,mxfp4", "--json"))["rows"]
    wide, half, narrow = (row["error"] for row in rows)
    assert wide < 1e-5 < half < 2e-2 < narrow < 1


JOBS = (formats, contractions, training, files, package_data)

if __name__ == "__main__":
    for job in (*JOBS, commands):
        job()
        print(f"{job.__name__}: ok", flush=True)
