"""A dictionary with a bound."""

from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class BoundedCache(dict[Key, Item]):
    """A cache that evicts its older half when full. Reading is a plain dict's, which keeps a hit cheap."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def add(self, key: Key, item: Item) -> Item:
        if len(self) >= self.limit:
            for old in list(self)[: self.limit // 2]:
                self.pop(old, None)
        self[key] = item
        return item
