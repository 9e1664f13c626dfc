"""What a worker tells of its device, and of each case. Both travel as JSON."""

from dataclasses import dataclass, field
from typing import Literal

#: A case that "failed" gave a wrong result, and one that "raised" gave an error.
Status = Literal["passed", "refused", "failed", "raised", "crashed", "hung"]


@dataclass(frozen=True)
class Machine:
    device: str
    description: str
    #: The device's driver, compiler and features, in words.
    details: dict[str, str]
    versions: dict[str, str]
    #: Whether a vendor's library may take products.
    has_library: bool


@dataclass(frozen=True)
class Outcome:
    case: str
    status: Status
    seconds: float
    #: What went wrong, or the format that was refused.
    detail: str = ""
    #: The names of the kernels that it launched on the device, and of the calls of a vendor's library.
    kernels: list[str] = field(default_factory=list)
    library_calls: list[str] = field(default_factory=list)
    #: What a timing has measured.
    rate: float | None = None

    @property
    def is_failure(self) -> bool:
        return self.status not in ("passed", "refused")
