"""The body of a shader, which grows line by line."""

#: The WGSL for each lane of a value.
Lanes = list[str]


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 1
        self._names = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def named(self, text: str, keyword: str = "let") -> str:
        self._names += 1
        self.line(f"{keyword} v{self._names} = {text};")
        return f"v{self._names}"
