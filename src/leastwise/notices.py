"""What the user must know about a result, as data. `presentation.notices` has the sentence for each code."""

from collections.abc import Mapping
from dataclasses import dataclass, field

type NoticeValue = str | bool | int | float | tuple[NoticeValue, ...] | None


@dataclass(frozen=True)
class Notice:
    """A snake_case code and its values. Model files store both, so a released code keeps its parameter names."""

    code: str
    parameters: Mapping[str, NoticeValue] = field(default_factory=frozendict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", frozendict(self.parameters))
