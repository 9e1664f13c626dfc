import copy

import numpy as np
import pytest

import anyfloat as af
from anyfloat import optim
from anyfloat.optim import lr_scheduler
from tests.support.devices import assert_same_bits
from tests.support.grid import BLOCKS, FLOATS, sampled

UPDATES = ["master", "stochastic", "kahan"]


def values(x):
    return x.detach().to_device("cpu").astype("float64").numpy()


def leaf(data, format, device=None):
    return af.asarray(np.asarray(data, np.float64)).astype(format).to_device(device or "cpu").requires_grad_()


def step(optimizer, gradient, scaler=None):
    for each in optimizer.param_groups[0]["params"]:
        each.grad = af.asarray(np.broadcast_to(gradient, each.shape).astype(np.float32), device=each.device)
    return optimizer.step() if scaler is None else scaler.step(optimizer)


def tensors_of(optimizer):
    return [
        x.detach().copy() for each in optimizer._parameters() for x in (each, *optimizer.state[each].values())
    ]


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert_same_bits(one, other)


@pytest.mark.parametrize(("format", "name"), sampled([*FLOATS, *BLOCKS], ["AdamW", "SGD", "RMSprop"], 1))
def test_every_format_follows_float64(format, name, device):
    generator = np.random.default_rng(0)
    w = leaf(generator.uniform(0.5, 1.5, (2, 32)), format, device)
    exact = leaf(values(w), af.float64)
    options = {"lr": 0.02} | ({} if name == "AdamW" else {"momentum": 0.5})
    optimizer, reference = (getattr(optim, name)([each], **options) for each in (w, exact))
    for _ in range(3):
        step(optimizer, generator.normal(size=w.shape))
        exact.grad = af.asarray(values(w.grad))
        reference.step()
    precise = optimizer.state[w].get("master", w)
    assert ("master" in optimizer.state[w]) == (format.bits < 32 or format in BLOCKS)
    np.testing.assert_allclose(values(precise), values(exact), atol=24 * af.finfo(precise.dtype).eps, rtol=0)
    assert_same_bits(w.detach(), precise.detach().astype(format))


def test_a_tiny_float16_gradient_makes_a_whole_step(device):
    for state_dtype in (None, "float16"):
        w = leaf([1, 1], "float16", device)
        step(optim.Adam([w], lr=0.125, state_dtype=state_dtype), [0, 2**-13])
        assert w.tolist() == [1, 0.875]


@pytest.mark.parametrize("update", UPDATES)
def test_a_decay_below_the_spacing_adds_up(update, device):
    w = leaf(np.ones(1024), "bf16", device)
    optimizer = optim.AdamW([w], lr=0.01, weight_decay=0.1, update=update)
    for _ in range(100):
        step(optimizer, 0)
    assert abs(values(w).mean() - 0.999**100) < 2**-8
    assert ("master" in optimizer.state[w]) == (update == "master")


@pytest.mark.parametrize("update", UPDATES)
def test_small_steps_add_up_in_blocks(update, device):
    w = leaf(np.full((32, 32), 2.0), af.mxfp4, device)
    optimizer = optim.SGD([w], lr=1 / 32, update=update)
    for _ in range(32):
        step(optimizer, -1)
    assert abs(values(w).mean() - 3) < 0.15


@pytest.mark.parametrize("state_dtype", ["bf16", "float16"])
def test_narrow_moments_neither_stall_nor_vanish(state_dtype):
    w = leaf(np.zeros(1024), "float32")
    optimizer = optim.Adam([w], state_dtype=state_dtype)
    for n in range(300):
        step(optimizer, 2**-10 * (n == 0))
    root = optimizer.state[w]["exp_avg_sq_root"]
    assert root.dtype is af.dtype(state_dtype)
    np.testing.assert_allclose(values(root).mean(), 2**-10 * (0.001 * 0.999**299) ** 0.5, rtol=0.01)


@pytest.mark.parametrize(("name", "options"), [("Adam", {}), ("RMSprop", {"centered": True, "alpha": 0.9})])
def test_moments_that_underflow_make_no_huge_step(name, options, device):
    w = leaf(np.zeros(256), "float32", device)
    optimizer, generator = (
        getattr(optim, name)([w], lr=1e-3, state_dtype="e4m3", **options),
        np.random.default_rng(0),
    )
    for _ in range(30):
        before = values(w)
        step(optimizer, 1e-4 * generator.normal(size=256))
        assert np.abs(values(w) - before).max() < 0.02


@pytest.mark.parametrize("update", ["master", "kahan"])
@pytest.mark.parametrize("format", ["bf16", "mxfp4"])
def test_a_write_from_outside_holds(format, update):
    w = leaf(np.full((1, 32), 4.0), format)
    optimizer = optim.SGD([w], lr=1, update=update)
    step(optimizer, 0.005)
    w.detach()[...] = 0
    step(optimizer, 0)
    assert not values(w).any()


@pytest.mark.parametrize("format", ["bf16", "mxfp4"])
def test_a_master_outlasts_a_swap(format):
    model = af.nn.Module()
    model.w = af.nn.Parameter(leaf(np.full((1, 32), 4.0), format))
    optimizer, ema = optim.SGD(model.parameters(), lr=1), optim.EMA(model)
    ema.averages["w"][...] = 1
    step(optimizer, -(2**-10))
    with ema.swapped():
        assert (values(model.w) == 1).all()
    step(optimizer, -(2**-10))
    assert (values(optimizer.state[model.w]["master"]) == 4 + 2**-9).all()


def test_the_state_follows_a_converted_module(device):
    model = af.nn.Module()
    model.w = af.nn.Parameter(af.ones(4))
    exact = leaf(np.ones(4), "float64")
    optimizer, reference, ema = (
        optim.Adam(model.parameters(), lr=0.1),
        optim.Adam([exact], lr=0.1),
        optim.EMA(model, 0),
    )
    for gradient, format, place in ((1, "float32", "cpu"), (-3, "bf16", device), (2, "float32", "cpu")):
        model.to(format, place)
        step(optimizer, gradient)
        step(reference, gradient)
        ema.update()
    np.testing.assert_allclose(values(ema.averages["w"]), values(exact), atol=2**-8)
    assert set(optimizer.state[model.w]) == {"step", "exp_avg", "exp_avg_sq"}
    assert optimizer.state[model.w]["step"].item() == 3


SETUPS = [
    ("bf16", {}),
    ("e4m3", {"update": "stochastic", "state_dtype": "bf16"}),
    ("float16", {"update": "kahan"}),
    *(("mxfp4", {"update": update}) for update in UPDATES),
]


@pytest.mark.parametrize(("format", "options"), SETUPS)
def test_a_file_resumes_bit_for_bit(format, options, device, tmp_path):
    def begin():
        model = af.nn.Module()
        model.w = af.nn.Parameter(leaf(np.linspace(-1, 1, 64).reshape(2, 32), format, device))
        optimizer = optim.AdamW(model.parameters(), lr=0.05, **options)
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
        scaler = optim.LossScaler(2.0, growth_interval=2)
        return {
            "optimizer": optimizer,
            "model": model,
            "schedule": schedule,
            "scaler": scaler,
            "ema": optim.EMA(model, 0.5),
        }

    def train(parts, seed):
        for gradient in np.random.default_rng(seed).normal(size=(3, 2, 32)):
            step(parts["optimizer"], gradient, parts["scaler"])
            parts["scaler"].update()
            parts["schedule"].step()
            parts["ema"].update()
        return [
            *tensors_of(parts["optimizer"])[:1],
            parts["ema"].averages["w"],
            parts["optimizer"].state[parts["model"].w]["exp_avg"],
        ]

    first, second, path = begin(), begin(), tmp_path / "run.safetensors"
    train(first, 0)
    af.save(path, optim.flatten_state({name: each.state_dict() for name, each in first.items()}))
    for name, state in optim.unflatten_state(af.load(path)).items():
        second[name].load_state_dict(state)
    assert_same(train(first, 1), train(second, 1))


@pytest.mark.parametrize(("format", "options"), SETUPS)
def test_a_skipped_step_changes_nothing(format, options, device):
    w = leaf(np.linspace(-1, 1, 64).reshape(2, 32), format, device)
    optimizer, scaler = optim.AdamW([w], lr=0.05, **options), optim.LossScaler(2.0)
    step(optimizer, 1, scaler)
    scaler.update()
    before = tensors_of(optimizer)
    for fault in (np.inf, np.nan):
        step(optimizer, [1.0] * 31 + [fault], scaler)
        scaler.update()
    assert_same(before, tensors_of(optimizer))
    assert (optimizer.state[w]["step"].item(), scaler.get_scale()) == (1, 0.5)


def test_unscaling_keeps_what_float16_would_lose(device):
    w = leaf([0], "float16", device)
    optimizer, scaler = optim.SGD([w], lr=2**30), optim.LossScaler()
    for n in (1, 2):
        optimizer.zero_grad(set_to_none=False)
        scaler.scale(w.astype("float32").sum() * 2**-30).backward()
        scaler.unscale_(optimizer)
        with pytest.raises(af.GradientError, match="unscaled already"):
            scaler.unscale_(optimizer)
        assert af.nn.utils.clip_grad_norm_(w, 1).item() == 2**-30
        scaler.step(optimizer)
        scaler.update()
        assert w.tolist() == [-n]


def test_the_norm_of_gradients_does_not_overflow(device):
    parameters = [leaf([0], "float32", device), leaf([[0, 0]], "bf16", device), leaf([], "float32", device)]
    for each, gradient in zip(parameters, ([3], [[0, 4]], []), strict=True):
        each.grad = af.asarray(gradient, "float32", device=device) * 2.0**70
    assert af.nn.utils.clip_grad_norm_(parameters, 10).item() == pytest.approx(5 * 2.0**70, rel=1e-6)
    assert parameters[1].grad.tolist() == [[0, 8]]
    parameters[0].grad[...] = np.nan
    with pytest.raises(af.GradientError, match="unchanged"):
        af.nn.utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    assert parameters[1].grad.tolist() == [[0, 8]]


DAMAGES = {
    "lacks .'exp_avg'": lambda saved: saved["state"][1].pop("exp_avg"),
    "lacks .'step'": lambda saved: saved["state"][1].pop("step"),
    "lacks .'betas'": lambda saved: saved["param_groups"][0].pop("betas"),
    "unexpected .'other'": lambda saved: saved["state"][1].update(other=af.ones(2)),
    "unexpected .7": lambda saved: saved["state"].update({7: {}}),
    "of shape .3,": lambda saved: saved["state"][1].update(exp_avg=af.ones(3)),
    "no count": lambda saved: saved["state"][1].update(step=af.ones(3)),
    "groups have": lambda saved: saved["param_groups"][0]["params"].pop(),
    "lr must be": lambda saved: saved["param_groups"][0].update(lr=-1),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_damaged_state_changes_nothing(message):
    optimizer = optim.Adam([leaf([1, 2], "float32"), leaf([3, 4], "float32")])
    step(optimizer, 1)
    saved = copy.deepcopy(optimizer.state_dict())
    optimizer.param_groups[0]["lr"] = 0.5
    step(optimizer, 2)
    before = tensors_of(optimizer)
    DAMAGES[message](saved)
    with pytest.raises(af.ArgumentError, match=message):
        optimizer.load_state_dict(saved)
    assert_same(before, tensors_of(optimizer))
    assert optimizer.param_groups[0]["lr"] == 0.5


def test_a_copy_goes_on_alike():
    optimizer = optim.Adam([leaf([1, 2], "bf16")], lr=0.1)
    step(optimizer, 1)
    twin = copy.deepcopy(optimizer)
    for each in (optimizer, twin):
        step(each, -2)
    assert_same(tensors_of(optimizer), tensors_of(twin))


def test_a_closure_runs_with_gradients_and_a_group_may_be_added():
    first, second = leaf([1], "float32"), leaf([1], "float32")
    optimizer = optim.SGD([("first", first)], lr=0.25)
    optimizer.add_param_group(
        {"params": second, "lr": 0.5, "weight_decay": 0.5, "decoupled_weight_decay": True}
    )

    def closure():
        loss = (first + second).sum()
        loss.backward()
        return loss

    with af.no_grad():
        assert optimizer.step(closure).item() == 2
    assert (first.item(), second.item()) == (0.75, 0.25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: optim.SGD(w), "list of tensors"),
        (lambda w: optim.SGD([]), "no parameters"),
        (lambda w: optim.SGD([w, w]), "twice"),
        (lambda w: optim.SGD([w * 2]), "leaf"),
        (lambda w: optim.SGD([af.arange(2)]), "float or complex"),
        (lambda w: optim.SGD([w], nesterov=True), "momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), "betas"),
        (lambda w: optim.Adam([w], update="other"), "update"),
        (lambda w: optim.Adam([w], state_dtype="mxfp4"), "state_dtype"),
        (lambda w: optim.LossScaler(backoff_factor=2), "backoff"),
        (lambda w: optim.LossScaler().load_state_dict({"scale": 1.0}), "lacks"),
        (lambda w: optim.lr_scheduler.StepLR(optim.SGD([w]), 2).load_state_dict({}), "lacks"),
        (lambda w: optim.batches(w, af.ones(3), batch_size=1), "one length"),
        (lambda w: optim.batches(w, batch_size=0), "batch_size"),
        (lambda w: optim.flatten_state({"a": {"b": w}, "a/b": w}), "twice"),
        (lambda w: optim.unflatten_state({"w": w}), "flatten_state gives"),
        (lambda w: optim.unflatten_state(optim.flatten_state({}) | {"w": w}), "unexpected"),
        (
            lambda w: optim.unflatten_state({"__structure__": optim.flatten_state([w])["__structure__"]}),
            "lacks",
        ),
        (
            lambda w: optim.unflatten_state({"__structure__": af.asarray(list(b'{"version": 2}'), "uint8")}),
            "upgrade",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(af.Error, match=message):
        call(leaf([1, 2], "float32"))


def test_a_released_file_layout_loads():
    text = b'{"version": 1, "state": {"dict": [[0, {"tuple": [0.5, {"tensor": "0/1"}]}]]}}'
    x = af.ones(1)
    assert optim.unflatten_state({"0/1": x, "__structure__": af.asarray(list(text), "uint8")})[0][1] is x


def test_batches_shuffle_rows_together(device):
    x = af.arange(10, dtype="int32", device=device)

    def rows(**options):
        pairs = list(optim.batches(x, x * 2, batch_size=4, **options))
        assert all((2 * first).tolist() == second.tolist() for first, second in pairs)
        return [first.tolist() for first, _ in pairs]

    assert rows(drop_last=True) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert rows(shuffle=True, rng=1) == rows(shuffle=True, rng=1) != rows()
    assert sorted(np.concatenate(rows(shuffle=True))) == list(range(10))
    generator = af.random.default_rng(0)
    assert rows(shuffle=True, rng=generator) != rows(shuffle=True, rng=generator)


@pytest.mark.slow
def test_odd_parameters_share_a_group(device):
    data = np.linspace(1, 2, 64).reshape(32, 2)
    parameters = [
        leaf(data, "bf16", device).detach().T.requires_grad_(),
        leaf(data.T, af.mxfp4, device).detach().T.requires_grad_(),
        leaf(data, af.ComplexFormat(af.float16), device),
        leaf([], "bf16", device),
        leaf(1, "float16", device),
        leaf(data, "float64"),
    ]
    before = [each.detach().to_device("cpu").astype("complex128").numpy() for each in parameters]
    optimizer, scaler = optim.Adam(parameters, lr=0.5, state_dtype="bf16"), optim.LossScaler(2.0)
    step(optimizer, 8)
    optimizer.load_state_dict(optimizer.state_dict())
    for each in parameters:
        each.grad[...] = 16
    scaler.unscale_(optimizer)
    assert af.nn.utils.clip_grad_norm_(parameters, 1e6).item() == pytest.approx(8 * 257**0.5, rel=1e-6)
    scaler.step(optimizer)
    for each, old in zip(parameters, before, strict=True):
        precise = optimizer.state[each].get("master", each).detach().to_device("cpu")
        np.testing.assert_allclose(precise.numpy(), old - 1, atol=2**-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 / (1 + epoch)),
        lambda optimizer: lr_scheduler.SequentialLR(
            optimizer, [lr_scheduler.LinearLR(optimizer), lr_scheduler.ExponentialLR(optimizer, 0.5)], [2]
        ),
    ],
)
def test_a_schedule_that_is_made_after_the_optimizer_was_loaded_resumes(make):
    def rates(schedule):
        found = []
        for _ in range(3):
            found.append(schedule.optimizer.param_groups[0]["lr"])
            schedule.step()
        return found

    first, second = (af.optim.SGD([af.ones(1, requires_grad=True)], lr=1.0) for _ in range(2))
    schedule = make(first)
    rates(schedule)
    second.load_state_dict(first.state_dict())
    resumed = make(second)
    resumed.load_state_dict(schedule.state_dict())
    assert rates(resumed) == rates(schedule)


def test_one_dict_is_no_list_of_groups():
    with pytest.raises(af.OperandError, match=r"list of tensors or of dicts.*got dict"):
        optim.SGD({"params": [af.ones(1, requires_grad=True)]})
