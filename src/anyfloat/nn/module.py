"""`Module`: a tree of parameters, buffers and other modules, with PyTorch's methods and state-dict keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from anyfloat.autograd.leaves import clear_gradients
from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import FormatLike
from anyfloat.formats import dtype as resolve_format
from anyfloat.nn import placement, state_dicts
from anyfloat.nn.parameter import Parameter, parameter
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import KINDS, Device, DeviceLike, resolve


class Module:
    """The base of layers and models. Parameters and modules that are set as attributes are registered.

    >>> import anyfloat as af
    >>> class Scale(af.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = af.nn.Parameter(af.full(2, 3.0))
    ...
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> model = Scale().to("bf16")
    >>> model(af.ones(2, dtype="bf16")), list(model.state_dict())
    (Tensor([3., 3.], dtype=bfloat16, requires_grad=True), ['factor'])
    """

    _parameters: dict[str, Tensor | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    #: The buffers that are left out of the state dict.
    _transient: set[str]
    #: How often a member has been added, replaced or removed.
    _changes: int
    _training: bool
    #: The attributes that anyfloat's own code reads, which a replay depends on. None stands for all.
    _jit_reads: tuple[str, ...] | None = (
        "_parameters",
        "_buffers",
        "_modules",
        "_transient",
        "_training",
        "forward",
        "train",
    )
    #: What is in these is an attribute too, and `_changes` counts its changes.
    _jit_mirrors = ("_parameters", "_buffers", "_modules", "_transient")

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__.startswith("anyfloat."):
            cls._jit_reads = None

    def __init__(self) -> None:
        vars(self).update(
            _parameters={}, _buffers={}, _modules={}, _transient=set(), _changes=0, _training=True
        )

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise OperandError(f"{type(self).__name__} has no forward method; define one")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.forward(*arguments, **keywords)

    @property
    def training(self) -> bool:
        return self._training

    def __setattr__(self, name: str, value: Any) -> None:
        """Register parameters and modules.

        Members are plain attributes too, so that reading one costs nothing.
        """
        own = vars(self)
        if name == "training":
            name = "_training"
        if name in own:
            tape.remember(self, name)
        if "_modules" not in own:
            if isinstance(value, Parameter | Module):
                raise OperandError(f"{type(self).__name__}: call super().__init__() before setting {name}")
        elif isinstance(value, Parameter):
            self._register(self._parameters, name, value)
        elif isinstance(value, Module):
            self._register(self._modules, name, value)
        elif name in self._buffers and (value is None or isinstance(value, Tensor)):
            self._register(self._buffers, name, value)
        elif group := next(
            (each for each in (self._parameters, self._buffers, self._modules) if name in each), None
        ):
            if value is not None:
                raise OperandError(
                    f"{type(self).__name__}.{name} cannot become a {type(value).__name__}; wrap a tensor in "
                    f"nn.Parameter, or write into it with {name}[...] = value"
                )
            self._register(group, name, None)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._register({}, name, None)
        del vars(self)[name]

    def _register(self, group: dict[str, Any], name: str, value: Any) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(
                f"{type(self).__name__}: a member's name must be text with no '.', got {name!r}"
            )
        for other in (self._parameters, self._buffers, self._modules):
            if other is not group:
                other.pop(name, None)
        if group is not self._buffers:
            self._transient.discard(name)
        if name not in group or group[name] is not value:
            vars(self)["_changes"] += 1
        group[name] = vars(self)[name] = value

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        if param is not None and not isinstance(param, Parameter):
            raise OperandError(
                f"register_parameter: {name} must be an nn.Parameter or None, got {type(param).__name__}"
            )
        self._add(self._parameters, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. Unless it is `persistent`, it is left out of the state dict."""
        if tensor is not None and not isinstance(tensor, Tensor):
            raise OperandError(
                f"register_buffer: {name} must be a tensor or None, got {type(tensor).__name__}"
            )
        self._add(self._buffers, name, tensor)
        if persistent:
            self._transient.discard(name)
        else:
            self._transient.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        if module is not None and not isinstance(module, Module):
            raise OperandError(
                f"add_module: {name} must be an nn.Module or None, got {type(module).__name__}"
            )
        self._add(self._modules, name, module)

    def _add(self, group: dict[str, Any], name: str, value: Any) -> None:
        """Register a member under a name that is data.

        Members are attributes, so one called `train` would hide the method.
        """
        if isinstance(name, str) and name not in group and hasattr(type(self), name):
            raise ArgumentError(
                f"{type(self).__name__}: {name!r} names one of its attributes; choose another name"
            )
        self._register(group, name, value)

    def _new_parameter(self, values: Tensor, format: FormatLike | None) -> Tensor:
        """Make a parameter from wide initial values, in the format for a layer's `dtype=`."""
        return parameter(
            astype(values, placement.format_for(format, values.ndim, is_parameter=True), copy=False)
        )

    def named_children(self) -> Iterator[tuple[str, Module]]:
        first: dict[int, tuple[str, Module]] = {}
        for name, each in self._modules.items():
            if each is not None:
                first.setdefault(id(each), (name, each))
        return iter(first.values())

    def children(self) -> Iterator[Module]:
        return (each for _, each in self.named_children())

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        seen = set[int]()
        pending = [(prefix, self)]
        while pending:
            name, module = pending.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield name, module
                pending += [
                    (_joined(name, own), each)
                    for own, each in reversed(module._modules.items())
                    if each is not None
                ]

    def modules(self) -> Iterator[Module]:
        return (each for _, each in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        found: Module = self
        for name in target.split(".") if target else ():
            if (child := found._modules.get(name)) is None:
                raise ArgumentError(f"get_submodule: {type(self).__name__} has no module {target!r}")
            found = child
        return found

    def _named(self, group: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Tensor]]:
        seen = set[int]()
        for path, module in self.named_modules(prefix) if recurse else [(prefix, self)]:
            for name, tensor in getattr(module, group).items():
                if tensor is not None and id(tensor) not in seen:
                    seen.add(id(tensor))
                    yield _joined(path, name), tensor

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._named("_parameters", prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        return (each for _, each in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._named("_buffers", prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (each for _, each in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call a function on each module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        self._training = bool(mode)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for each in self.parameters():
            each.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none=set_to_none)

    def to(
        self,
        *arguments: Any,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        non_blocking: bool = False,
    ) -> Self:
        """Convert the float parameters and buffers to a format, move all to a device, or both, in place.

        A block format is for matrices, and buffers stay at 16 bits or more; the rest are then float32.
        Parameters stay the same objects. If it fails, nothing is changed. A tensor stands for its format and
        device, and `non_blocking` has no effect.
        """
        for each in arguments:
            if isinstance(each, Device) or (isinstance(each, str) and each.partition(":")[0] in KINDS):
                device = each
            elif isinstance(each, Tensor):
                dtype = each.dtype
                device = each.device
            elif each is not None:
                dtype = resolve_format(each)
        target = None if device is None else resolve(device)
        changes = []
        for tensors, is_parameter in ((self.parameters(), True), (self.buffers(), False)):
            for x in tensors:
                is_converted = dtype is not None and x.dtype.kind in ("f", resolve_format(dtype).kind)
                format = (
                    placement.format_for(dtype, x.ndim, is_parameter=is_parameter)
                    if is_converted
                    else x.dtype
                )
                if format is not x.dtype or (target or x.device) is not x.device:
                    changes.append((x, placement.converted(x, format, target or x.device)))
        for old, new in changes:
            placement.replace(old, new)
        return self

    def double(self) -> Self:
        """`to("float64")`."""
        return self.to("float64")

    def float(self) -> Self:
        """`to("float32")`."""
        return self.to("float32")

    def half(self) -> Self:
        """`to("float16")`."""
        return self.to("float16")

    def bfloat16(self) -> Self:
        """`to("bfloat16")`."""
        return self.to("bfloat16")

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        """`to("cuda")`, or to the GPU of that number."""
        return self.to(device="cuda" if device is None else f"cuda:{device}")

    def _state(self, prefix: str = "") -> dict[str, Tensor]:
        return {
            prefix + _joined(path, name): tensor
            for path, module in self.named_modules(remove_duplicate=False)
            for name, tensor in (module._parameters | module._buffers).items()
            if tensor is not None and name not in module._transient
        }

    def state_dict(self, *, prefix: str = "") -> dict[str, Tensor]:
        """The parameters and buffers by their dotted names.

        They share the module's memory, and `af.save` takes them.
        """
        return {name: tensor.detach() for name, tensor in self._state(prefix).items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state_dicts.IncompatibleKeys:
        """Copy values in, converting them to each tensor's format and device.

        With `assign`, the module takes the given tensors' memory, formats and devices instead. Its parameters
        are then new objects, so make an optimizer afterwards. If it raises, nothing is changed.
        """
        own = self._state()
        keys, given = state_dicts.checked(type(self).__name__, own, state_dict, strict=strict, assign=assign)
        if assign:
            for name, x in state_dicts.replacements(own, given).items():
                path, _, member = name.rpartition(".")
                setattr(self.get_submodule(path), member, x)
        else:
            state_dicts.copy_into(own, given)
        return keys

    def extra_repr(self) -> str:
        """A layer's arguments, for `repr`."""
        return ""

    def __repr__(self) -> str:
        extra = self.extra_repr()
        if not self._modules:
            return f"{type(self).__name__}({extra})"
        lines = [extra] if extra else []
        lines += [f"({name}): {each!r}" for name, each in self._modules.items()]
        return "{}(\n  {}\n)".format(type(self).__name__, "\n".join(lines).replace("\n", "\n  "))


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
