"""Results that are computed on first use, and persist when a fit is detached from its data."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from leastwise.design.scans import Scan, run_scan


class persisted_property[Value]:
    """Like `cached_property`, but held in the fit's `cache`, which saving and pickling fill and keep."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: Any, owner: type | None = None) -> Value:
        if fit is None:
            return self  # type: ignore[return-value]
        if self.name not in fit.cache:
            fit.cache[self.name] = self.compute(fit)
        return fit.cache[self.name]


class scanned_property[Value](persisted_property[Value]):
    """A persisted property whose method returns a `Scan` of the fit's dataset, so that it can share a pass."""

    def __init__(self, build_scan: Callable[[Any], Scan[Value]]) -> None:
        super().__init__(lambda fit: run_scan(fit.dataset, build_scan(fit)))
        self.build_scan = build_scan

    def fill_cache(self, fit: Any) -> Scan[None]:
        if self.name not in fit.cache:
            fit.cache[self.name] = yield from self.build_scan(fit)


@cache
def get_persisted_properties(owner: type) -> dict[str, persisted_property[Any]]:
    return {name: member for name in dir(owner) if isinstance(member := getattr(owner, name, None), persisted_property)}


class LazyStatistics(Mapping[str, float]):
    """A read-only mapping of numbers. A value given as a function is computed when it is read."""

    def __init__(self, values: Mapping[str, float | Callable[[], float]]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> float:
        value = self._values[name]
        return value() if callable(value) else value

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyStatistics, (dict(self),)

    def get_computed(self) -> dict[str, float]:
        """Return the statistics that need no further computation."""
        return {name: value for name, value in self._values.items() if not callable(value)}
