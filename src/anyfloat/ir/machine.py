"""What a kernel may assume about the machine that it is traced for."""

from dataclasses import dataclass
from typing import Literal

from anyfloat.ir.types import Type


@dataclass(frozen=True)
class Target:
    """A machine, as far as schedules and numerics need to know it.

    `instructions` names what the machine can do beyond the core language:

    - `fma`: fused multiply-add
    - `loose_fma`: a multiply-add that may or may not be fused
    - `loose_subgroups`: subgroups that may be smaller than `subgroup_size`, and hold any of a
      workgroup's threads
    - `int64`, `float64`: a shader's 64-bit types, which are otherwise emulated
    - `round`: rounding a float to a whole number
    - `half`: conversion between float32 and the bits of IEEE binary16
    - `bfloat`: rounding float32 to its top 16 bits
    - `bytes`: saturating conversions to floats of 8 bits with 4 or 5 exponent bits, and from the first
    - `half_arithmetic`, `bfloat_arithmetic`: `+ - *` on those 16-bit codes
    - `half_matrices`, `bfloat_matrices`: a warp's tensor-core MMA on them
    - `byte_matrices`: the same on signed bytes
    - `async_copy`: copying 16 bytes to shared memory while the thread goes on
    - `look_up`: a load from a table in shared memory, at an offset that is one byte of a word
    - `masked_flip`: `(x & mask) ^ flips` in one instruction
    - `rough_exp2`: an approximate 2^x, which flushes subnormals
    - `library`: a vendor's GEMM may take over plain products
    - `lookup`: a look-up of each byte lane in a table of 16 bytes
    - `lookup128`: the same in 64 or 128 bytes, by the index's low bits alone
    - `word_lookup`: a look-up of each 32-bit lane in a register, or two of 512 bits, by its low bits alone
    - `maddubs`: adding four products of an unsigned and a signed byte to each 32-bit lane, for unsigned
      ones up to 128; `vnni`: for all, in one instruction. Both also add pairs of 16-bit products
    - `sdot`: adding four products of signed bytes to each 32-bit lane
    - `amx`: tile registers, and their products of bytes and of bfloat16. The latter flush subnormals
    - `bf16_dot`: adding the products of two pairs of bfloat16 to each float32 lane, faster than two `fma`.
      It flushes subnormals
    - `stream`: non-temporal stores, which bypass the caches
    - `masked32`, `masked8`: masked loads and stores of lanes that wide or wider
    """

    name: str
    family: Literal["cpu", "gpu"]
    vector_bits: int
    vector_registers: int
    instructions: frozenset[str]
    #: Bytes of the first- and second-level data caches of one core.
    level1_bytes: int = 32 << 10
    level2_bytes: int = 512 << 10
    #: How many workgroups can run at once. It may guide how work is cut only where that changes no result.
    cores: int = 8
    #: The most memory that `shared_array` may claim in one workgroup.
    shared_bytes: int = 2 << 20
    #: How many threads run in step, as a warp, and can exchange values through `subgroup_exchange`.
    subgroup_size: int = 1
    #: Whether its float arithmetic follows IEEE 754. If not, it may flush subnormals and divide less
    #: accurately.
    is_exact: bool = True
    #: How many instructions a GPU's loop may be unrolled to. A shader compiler's time grows with them.
    max_unrolled: int = 400

    def has(self, instruction: str) -> bool:
        return instruction in self.instructions

    def lanes(self, element: Type) -> int:
        """How many values of a type fill one SIMD register."""
        return max(1, self.vector_bits // max(element.bits, 8))
