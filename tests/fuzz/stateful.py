"""Random programs with Python state, which must do under `jit` all that they do without it.

`python -m tests.fuzz.stateful FIRST COUNT` tries so many seeds. A program is Python text. Its function reads
and writes state that is kept in many ways, and a script calls it and changes that state in between.
"""

import contextlib
import io
import random
import sys
import textwrap
from typing import NamedTuple

import anyfloat as af

PRELUDE = """
import collections, contextlib, copy, dataclasses, enum, functools, itertools, operator
import random, threading, types
import numpy as np
import anyfloat as af

def in_thread(work):
    found = []
    thread = threading.Thread(target=lambda: found.append(work()))
    thread.start()
    thread.join()
    return found[0]

class Descent:
    def __init__(self, parameters):
        self.parameters = list(parameters)
        self.rate = 0.25

    @af.no_grad()
    def step(self):
        for each in self.parameters:
            each -= self.rate * each.grad
            each.grad = None

class Signs(af.optim.Optimizer):
    @af.no_grad()
    def step(self):
        for group in self.param_groups:
            for each in group["params"]:
                each -= group["lr"] * af.sign(each.grad)
        self.zero_grad()
"""


class Place(NamedTuple):
    """Somewhere to keep a value. `@` stands for a name of its own, and `$` for the value."""

    setup: str
    read: str
    #: Statements that store a value.
    writes: tuple[str, ...]


def _class(body, name="@", arguments=""):
    return f"class C@{arguments}:\n{textwrap.indent(body, '    ')}\n{name} = C@()"


PLACES = [
    Place("@ = $", "@", ("@ = $", "globals()['@'] = $")),
    Place("@ = [0, $]", "@[-1]", ("@[-1] = $", "@.append($)", "@ = [$]", "@.reverse(); @[-1] = $")),
    Place(
        "@ = {'a': {'b': $}}", "@['a']['b']", ("@['a']['b'] = $", "@['a'] = {'b': $}", "@['a'].update(b=$)")
    ),
    Place("@ = {}\nfirst@ = $", "@.get('a', first@)", ("@['a'] = $", "@.clear()", "@.setdefault('a', $)")),
    Place("@ = ([$],)", "@[0][0]", ("@[0][0] = $", "@ = ([$],)")),
    Place("@ = collections.deque([$], 2)", "@[0]", ("@.append($)", "@.rotate()")),
    Place(
        "@ = collections.OrderedDict(a=$, b=$)", "[*@.values()][0]", ("@.move_to_end([*@][0])", "@['a'] = $")
    ),
    Place("@ = collections.defaultdict(lambda: $)", "@[0]", ("@[0] = $", "@.clear()")),
    Place("@ = collections.ChainMap({}, {'a': $})", "@['a']", ("@['a'] = $", "@.maps[1]['a'] = $")),
    Place("@ = collections.UserList([$])", "@[0]", ("@[0] = $",)),
    Place("@ = types.SimpleNamespace(a=$)", "@.a", ("@.a = $", "vars(@)['a'] = $")),
    Place("@ = types.ModuleType('m')\n@.a = $", "@.a", ("@.a = $", "setattr(@, 'a', $)")),
    Place("@ = threading.local()\nC@ = type('C', (), {'a': $})", "getattr(@, 'a', C@.a)", ("C@.a = $",)),
    Place(_class("a = $"), "@.a", ("@.a = $", "C@.a = $", "@.__dict__.clear()", "@ = C@()")),
    Place(_class("a = $"), "type(@).a", ("C@.a = $", "@.__class__ = type('D', (), {'a': $})")),
    Place(_class("a = 0") + "\n@.b1 = $", "getattr(@, 'b' + str(1))", ("@.b1 = $", "@.__dict__ = {'b1': $}")),
    Place(_class("a = 0") + "\n@.b = $", "operator.attrgetter('b')(@)", ("setattr(@, 'b', $)",)),
    Place(_class("a = 0") + "\n@.b = $", "[*vars(copy.copy(@)).values()][-1]", ("@.b = $", "@.c = $")),
    Place(_class("__slots__ = ('a',)") + "\n@.a = $", "@.a", ("@.a = $",)),
    Place(_class("_a = $\n§property\ndef a(self): return self._a"), "@.a", ("@._a = $", "C@._a = $")),
    Place(_class("a = $\ndef __getitem__(self, n): return self.a"), "@[0]", ("@.a = $",)),
    Place(
        _class("a = $\ndef __call__(self): return self.a"), "@()", ("@.a = $", "C@.__call__ = lambda _: kept")
    ),
    Place(
        _class("a = {'b': $}\ndef __getattr__(self, n): return self.a[n]"), "@.b", ("@.a['b'] = $", "@.b = $")
    ),
    Place(_class("a = $\n§classmethod\ndef get(cls): return cls.a"), "@.get()", ("C@.a = $",)),
    Place(_class("a = $\ndef get(self): return self.a", "o@") + "\n@ = o@.get", "@()", ("o@.a = $",)),
    Place(_class("a = $\n§functools.cached_property\ndef b(self): return self.a"), "@.b", ("@.b = $",)),
    Place(_class("a = $", arguments="(dict)"), "@.get(0, @.a)", ("@[0] = $", "@.a = $", "@.clear()")),
    Place(_class("a = $", arguments="(af.nn.Module)"), "@.a", ("@.a = $",)),
    Place("@ = af.nn.Identity()\n@._a = $", "@._a", ("@._a = $",)),
    Place("§dataclasses.dataclass\nclass C@:\n    a: object\n@ = C@($)", "@.a", ("@.a = $", "@ = C@($)")),
    Place(
        "§dataclasses.dataclass\nclass C@:\n    a: object\n@ = C@($)",
        "dataclasses.replace(@).a",
        ("@.a = $",),
    ),
    Place("C@ = collections.namedtuple('C', 'a')\n@ = C@($)", "@.a", ("@ = @._replace(a=$)",)),
    Place("def @(): return @.a\n@.a = $", "@()", ("@.a = $",)),
    Place("def @(a=[$]): return a[0]", "@()", ("@.__defaults__ = ([$],)", "@.__defaults__[0][0] = $")),
    Place("def @(*, a=$): return a", "@()", ("@.__kwdefaults__['a'] = $",)),
    Place("@ = functools.partial(lambda a: a, a=$)", "@()", ("@.keywords['a'] = $",)),
    Place("g@ = $\n§functools.cache\ndef @(): return g@", "@()", ("g@ = $", "@.cache_clear()")),
    Place("g@ = $\n§af.no_grad()\ndef @(): return g@", "@()", ("g@ = $",)),
    Place("g@ = [$]\n@ = g@.copy", "@()[0]", ("g@[0] = $",)),
    Place("g@ = $\ndef e@():\n    while True: yield g@\n@ = e@()", "next(@)", ("g@ = $",)),
    Place("g@ = $\ndef @(): yield g@", "[*@()][0]", ("g@ = $",)),
    Place("g@ = $", "in_thread(lambda: g@)", ("g@ = $",)),
    Place("@ = [$]", "@[0]", ("in_thread(lambda: @.insert(0, $))",)),
    Place(
        "def m@(a):\n    def put(b):\n        nonlocal a\n        a = b\n"
        "    return lambda: a, put\n@, p@ = m@($)",
        "@()",
        ("p@($)",),
    ),
]
NUMBER_PLACES = [
    Place("@ = np.full(2, float($))", "float(@.sum())", ("@[0] = $", "@ = np.full(2, float($))")),
    Place("@ = np.full(4, $, 'f')", "@", ("@[0] = $", "@ += 1")),
    Place("@ = {$}", "sum(sorted(@))", ("@.add($)", "@.clear()")),
    Place("@ = bytearray(1)", "@[0]", ("@[0] = int($) % 5",)),
    Place("@ = itertools.count()", "next(@)", ("next(@)",)),
    Place("@ = iter([1, 2, 3] * 999)", "next(@)", ("next(@)",)),
    Place("@ = random.Random(1)", "@.random()", ("@.seed(int($))",)),
    Place("random.seed(0)", "random.random()", ("random.seed(int($))",)),
    Place("@ = np.random.default_rng(0)", "@.random()", ("@.random()",)),
    Place("np.random.seed(0)", "np.random.rand()", ("np.random.seed(1)",)),
    Place("@ = af.random.default_rng(0)", "@.random(4)", ("@ = af.random.default_rng(1)",)),
    Place("pass", "af.random.random(4)", ("af.random.seed(2)",)),
    Place("C@ = enum.Enum('C', 'a b')\n@ = C@.a", "@.value", ("@ = C@.a", "@ = C@.b")),
    Place("@ = af.nn.LeakyReLU($)", "@(-af.ones(4))", ("@.negative_slope = $",)),
    Place("@ = af.nn.Dropout(0.5)", "@(af.ones(4))", ("@.train()", "@.eval()", "@.p = 0.25")),
    Place("@ = af.nn.Sequential()", "@(af.ones(4))", ("@.append(af.nn.Tanh())",)),
    Place("pass", "config.a", ("config.a = $",)),
    Place("pass", "items['n']", ("items['n'] = $",)),
    Place("pass", "number", ("number = $",)),
]
#: Each has a parameter `w@` and an optimizer `@`, with a way to read and set its rate.
TRAINERS = [
    Place("@ = Descent([w@])", "@.rate", ("@.rate = $ / 8",)),
    Place("@ = Signs([w@], {'lr': 0.5})", "@.param_groups[0]['lr']", ("@.param_groups[0]['lr'] = $ / 8",)),
    *(
        Place(
            f"@ = af.optim.{name}([w@], lr=0.5)\ns@ = af.optim.lr_scheduler.StepLR(@, 3)",
            read,
            ("@.param_groups[0]['lr'] = abs($) / 8", "s@.step()", "s@.step()", "@.zero_grad()"),
        )
        for name in ("SGD", "Adam")
        for read in ("@.param_groups[0]['lr']", "s@.get_last_lr()[0]", "s@.last_epoch")
    ),
]
#: Ways for the function to get to a helper `h@`, which has some of its statements.
ROUTES = [
    ("pass", "h@(*given)"),
    (_class("def run(self, *a): return h@(*a)"), "@.run(*given)"),
    (_class("def forward(self, *a): return h@(*a)", arguments="(af.nn.Module)"), "@(*given)"),
    ("@ = [functools.partial(h@)]", "@[0](*given)"),
    ("@ = af.jit(h@)", "@(*given)"),
    ("pass", "[*map(lambda a: h@(*a), [given])][0]"),
]
PARAMETERS = "x, y, config, items, number"


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.lines = ["kept = 2"]
        self.names = []
        #: The places of numbers, and of tensors.
        self.numbers = []
        self.tensors = []
        self.trainers = []
        for _ in range(self.rng.randint(1, 3)):
            self.numbers.append(self.place(PLACES + NUMBER_PLACES, self.number()))
        for _ in range(self.rng.randint(0, 2)):
            self.tensors.append(
                self.place([each for each in PLACES if "kept" not in str(each)], self.tensor())
            )
        if self.rng.random() < 0.3:
            setup = "w@ = af.ones(4, requires_grad=True)\n"
            self.numbers.append(
                self.place([each._replace(setup=setup + each.setup) for each in TRAINERS], "")
            )
            self.trainers.append(self.names[-1])

    def name(self):
        self.names.append(f"v{len(self.names)}")
        return self.names[-1]

    def number(self):
        return self.rng.choice(["1", "2", "2.0", "0.5", "3"])

    def tensor(self):
        return f"af.full(4, {self.number()}, 'f32')"

    def place(self, places, value):
        name = self.name()
        setup, read, writes = self.rng.choice(places)
        self.lines.append(setup.replace("@", name).replace("$", value).replace("§", "@"))
        return Place("", read.replace("@", name), [each.replace("@", name) for each in writes])

    def write(self, place, value):
        return self.rng.choice(place.writes).replace("$", f"({value})")

    def change(self):
        """A statement that the script or the function may make."""
        if self.tensors and self.rng.random() < 0.4:
            place = self.rng.choice(self.tensors)
            return self.rng.choice([self.write(place, self.tensor()), f"{place.read}[1:] += 1"])
        return self.write(self.rng.choice(self.numbers), self.number())

    def statement(self, depth):
        rng = self.rng
        place = rng.choice(self.numbers + self.tensors)
        is_scalar = place in self.numbers and not any(each in place.read for each in ("(4)", "af."))
        is_scalar = is_scalar and "+= 1" not in place.writes[-1]
        kind = rng.choices(range(9), (8, 1.5, 1, 1, 1, 1.5, 1, 2, 0.5))[0]
        if kind == 1:
            return self.change()
        if kind == 2 and (is_scalar or place in self.tensors):
            return self.write(place, f"{place.read} + 1")
        if kind == 3 and is_scalar:
            return f"if {place.read} % 3 < 1.5:\n{textwrap.indent(self.statement(depth), '    ')}"
        if kind == 4 and self.tensors:
            target = rng.choice(self.tensors)
            return rng.choice(
                [f"{target.read}[...] = x * 0.5", self.write(target, "x"), f"x = x + (y is {target.read})"]
            )
        if kind == 5 and depth < 2:
            return self.helper(depth + 1)
        if kind == 6:
            return rng.choice(["y += 1", "x = x + (x is y)", "x = x + items['t']", "y[:2] = x[2:]"])
        if kind == 7 and self.trainers:
            (name,) = self.trainers
            return f"(w{name} * w{name} * x).sum().backward()\n{name}.step()"
        if kind == 8:
            return "items['t'] = items['t'] + 1"
        return f"x = x {rng.choice('+*')} {place.read}"

    def function(self, name, depth, first="pass", result="x"):
        body = [self.statement(depth) for _ in range(self.rng.randint(1, 4 - depth))]
        names = [prefix + each for each in self.names for prefix in ("", "g")]
        text = "\n".join([f"global {', '.join(names)}", first, *body, f"return {result}"])
        self.lines.append(f"def {name}({PARAMETERS}):\n{textwrap.indent(text, '    ')}")

    def helper(self, depth):
        name = self.name()
        self.function(f"h{name}", depth)
        setup, call = (each.replace("@", name) for each in self.rng.choice(ROUTES))
        self.lines.append(setup)
        return f"given = ({PARAMETERS})\nx = {call}"

    def call(self, name, is_plain):
        rng = self.rng
        tensors = [
            "data[0]",
            "data[1]",
            "data[2]",
            "other",
            self.tensor(),
            *(each.read for each in self.tensors),
        ]
        x, y = ("data[0]", "other") if is_plain else rng.choices(tensors, k=2)
        return f"note({name}({x}, {y}, config, items, number))"

    def program(self):
        rng = self.rng
        for name in ("step", "second"):
            self.function(name, 0, "print(end='.')", rng.choice(["x", "x", "x, y", "{'x': [x * 2]}"]))
            self.lines.append(f"{name} = wrap({name})")
        self.lines += [
            "data = af.arange(12.0).reshape(3, 4)\nother = af.ones(4)\nnumber = 1",
            "config = type('Config', (), {})()\nconfig.a = 1\nitems = {'n': 1, 't': af.ones(4)}",
        ]
        for _ in range(14):
            if rng.random() < 0.3:
                self.lines.append(self.change())
            self.lines.append(self.call(rng.choices(["step", "second"], (5, 1))[0], rng.random() < 0.7))
        finals = [each.read for each in self.numbers + self.tensors] + [f"w{each}" for each in self.trainers]
        self.lines.append(f"note([{', '.join(finals)}, data, other, items, config.a])")
        return "\n".join(self.lines)


def described(given):
    if isinstance(given, dict):
        return {name: described(each) for name, each in given.items()}
    if isinstance(given, list | tuple):
        return [*map(described, given)]
    return (
        (given.dtype, repr(given.tolist()), given.requires_grad)
        if isinstance(given, af.Tensor)
        else repr(given)
    )


def outcome(code, wrap):
    """All that a program notes, and how often its functions ran."""
    notes = []
    scope = {"__name__": "program", "wrap": wrap, "note": lambda each: notes.append(described(each))}
    af.random.seed(0)
    exec(_PRELUDE, scope)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            exec(code, scope)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            notes.append(repr(error))
    return notes, len(printed.getvalue())


_PRELUDE = compile(PRELUDE, "prelude", "exec")


def check(seed):
    """How many calls a program made, and how many of them were replays."""
    text = Writer(seed).program()
    code = compile(text, f"program {seed}", "exec", dont_inherit=True)
    expected, calls = outcome(code, lambda function: function)
    got, runs = outcome(code, af.jit)
    assert got == expected, f"seed {seed}:\n{text}\n{got}\n{expected}"
    return calls, calls - runs


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    calls, replays = map(sum, zip(*map(check, range(first, first + count)), strict=True))
    print(f"{count} programs agree; {replays} of their {calls} calls were replays")
