"""Why a call cannot be replayed."""


class Obstacle:
    """The first reason that is found. It goes on from "the function"."""

    reason: str | None = None

    def add(self, reason: str) -> None:
        self.reason = self.reason or reason
