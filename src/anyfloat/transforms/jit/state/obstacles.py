"""Why a call cannot be replayed."""


class Obstacle:
    """The first reason that is found. Its words complete "the function ..."."""

    reason: str | None = None

    def add(self, reason: str) -> None:
        self.reason = self.reason or reason
