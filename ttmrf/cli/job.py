"""Turn the arguments into a model, evidence and options."""

import time
from argparse import Namespace
from collections.abc import Hashable, Sequence
from typing import Any

from ttmrf.errors import ModelError
from ttmrf.io import files

_OPTIONS = ("method", "tol", "max_rank", "memory_limit", "threads", "order", "seed", "progress")


class Job:
    """What one command works on."""

    def __init__(self, arguments: Namespace, started: float) -> None:
        self.arguments, self.started = arguments, started
        self.model = files.read(arguments.file, group=arguments.group, values=arguments.values)
        self.evidence: dict[Hashable, Hashable] = {}
        if arguments.evidence is not None:
            self.evidence = files.read_evidence(arguments.evidence, self.model)
        for observation in arguments.observe:
            self._observe(observation)

    def _observe(self, observation: str) -> None:
        name, equals, text = observation.partition("=")
        if not equals:
            raise ModelError(f"--observe takes NAME=STATE, not {observation!r}")
        names, variable = self.model.names, self.variable(name)
        index = names.index(variable)
        state = _typed(text, names.states(index))
        names.state_index(index, state)
        earlier = self.evidence.setdefault(variable, state)
        if earlier != state:
            raise ModelError(f"variable {variable!r} is observed as both {earlier!r} and {state!r}")

    def variable(self, text: str) -> Hashable:
        return _typed(text, self.model.names.names)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def remaining(self) -> float:
        """The seconds left of --time-limit, which covers reading too, but at least a tenth."""
        return max(self.arguments.time_limit - self.elapsed, 0.1 * self.arguments.time_limit)

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments of a query that starts now."""
        given = {name: getattr(self.arguments, name) for name in _OPTIONS}
        given["order"] = given["order"] and [self.variable(name) for name in given["order"]]
        given["time_limit"] = self.remaining
        return {name: value for name, value in given.items() if value is not None}


def _typed(text: str, names: Sequence[Hashable]) -> Hashable:
    """Read a name as a number where the names are numbers. A file never mixes the two."""
    if names and isinstance(names[0], str):
        return text if text == text.strip() or text in names else text.strip()
    return int(text) if text.strip().isdecimal() and len(text) < 20 else text
