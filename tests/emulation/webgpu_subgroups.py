"""A stand-in for an adapter whose compiler takes the standard's subgroups, and deals threads as a test likes.

It runs each shader on wgpu's own subgroups, less the directive that wgpu refuses.
"""

from types import SimpleNamespace

from anyfloat.backends.webgpu import adapters
from tests.emulation.webgpu_rules import check_shader

# A lane that does not exist may give any value. This one passes for the expected partner's thread index.
_SHUFFLE = """
var<private> real_size: u32;
fn dealt_shuffle(value: u32, mask: u32) -> u32 {
    return select(value ^ mask, subgroupShuffleXor(value, mask & (real_size - 1u)), mask < real_size);
}
"""


def install(thread="index", size="real_size", *, shared_bytes=32 << 10, edit=lambda source: source):
    """`thread` and `size` are WGSL for what a shader is told, given the adapter's `index` and `real_size`.

    A size beyond the real one leaves each subgroup partly empty. `edit` may change a shader first.
    """
    real = adapters.adapters()[0]

    def rewritten(source):
        check_shader(source, shared_bytes)
        if "enable subgroups;" not in source:
            return source
        source = (
            edit(source).replace("enable subgroups;", "").replace("subgroupShuffleXor(", "dealt_shuffle(")
        )
        head, _, entry = source.partition("fn main(")
        entry = entry.replace("@builtin(subgroup_size) subgroup_size: u32,", "")
        entry = entry.replace("thread: u32,", "index: u32, @builtin(subgroup_size) given_size: u32,", 1)
        told = f"real_size = given_size; let thread = {thread}; let subgroup_size = {size};"
        return f"{head}fn main({entry.replace('{', '{' + told, 1)}{_SHUFFLE}"

    def request_device_sync(required_features, required_limits):
        assert "subgroups" in required_features
        features = {*required_features, "subgroup"} - {"subgroups"}
        device = real.request_device_sync(required_features=features, required_limits=required_limits)
        create = device.create_shader_module
        device.create_shader_module = lambda *, code: create(code=rewritten(code))
        return device

    stand_in = SimpleNamespace(
        features=real.features - {"subgroup"} | {"subgroups"},
        limits=real.limits | {"max-compute-workgroup-storage-size": shared_bytes},
        info=real.info,
        request_device_sync=request_device_sync,
    )
    adapters.adapters = lambda: [stand_in]
