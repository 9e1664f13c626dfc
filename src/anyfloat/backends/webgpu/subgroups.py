"""Subgroups, with no more assumed than WGSL promises.

WGSL relates no thread's index to its lane, lets a subgroup be partly empty, and leaves the size to each
shader. So a workgroup first tries each distance. It shuffles at those where all its threads met the right
partner.
"""

DIRECTIVE = "enable subgroups;"
#: The largest subgroup size that the standard allows.
LARGEST = 128
#: The bytes of workgroup memory that `DECLARATIONS` take.
SHARED_BYTES = 16
PARAMETERS = """    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) subgroup_size: u32,"""
#: A uniform word with the bit set for each distance at which a shuffle must not be used.
MISSES = "find_misses(thread, lane, subgroup_size)"
# Lanes are numbered from 0 without gaps, so just those below the count exist. A shuffle from any other may
# give any value, even the expected one.
DECLARATIONS = """var<workgroup> all_misses: atomic<u32>;
fn find_misses(thread: u32, lane: u32, size: u32) -> u32 {
    if thread == 0u {
        atomicStore(&all_misses, 0u);  // wgpu does not clear workgroup memory
    }
    workgroupBarrier();
    let count = subgroupAdd(1u);
    var misses = 0u;
    for (var distance = 1u; distance < size; distance <<= 1u) {
        let partner = subgroupShuffleXor(thread, distance);
        if (lane ^ distance) >= count || partner != (thread ^ distance) {
            misses |= distance;
        }
    }
    if misses != 0u {
        atomicOr(&all_misses, misses);
    }
    return workgroupUniformLoad(&all_misses) | ~(size - 1u);
}"""
#: A compiler that refuses this shader gets none that uses subgroups.
PROBE = f"""{DIRECTIVE}
{DECLARATIONS}
@compute @workgroup_size(1)
fn main(
    @builtin(local_invocation_index) thread: u32,
{PARAMETERS}
) {{
    _ = {MISSES};
}}
"""
