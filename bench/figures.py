"""What a row of `make bench-scale` is made of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_most: float | None = None

    @property
    def verdict(self) -> str:
        if self.at_most is None:
            return ""
        return f"at most {self.at_most:g}: {'met' if self.value <= self.at_most else 'MISSED'}"
