"""The reference models of the corpus: UAI 2014 instances and Bayesian networks in BIF."""

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import ttmrf
from benchmarks.measure import corpus


@dataclass(frozen=True)
class Case:
    folder: Path
    reference: dict[str, Any]

    @property
    def name(self) -> str:
        return self.reference["name"]

    @property
    def path(self) -> Path:
        return self.folder / self.reference["file"]

    @property
    def log_z(self) -> float:
        return self.reference["log_z" if "log_z" in self.reference else "log_p_evidence"]

    def load(self) -> tuple[ttmrf.Model, dict[Hashable, Hashable]]:
        model = ttmrf.read(self.path)
        if "evidence" in self.reference:
            return model, self.reference["evidence"]
        return model, ttmrf.read_evidence(self.folder / self.reference["evidence_file"], model)

    def marginal_error(self, marginals: Any) -> float:
        """Return the largest error of ``marginals[variable]``."""
        exact = self.reference["marginals"]
        pairs = exact.items() if isinstance(exact, dict) else enumerate(exact)
        return max(float(np.abs(np.subtract(marginals[name], row)).max()) for name, row in pairs)


def cases(kind: str, prefixes: Sequence[str] = ()) -> Iterator[Case]:
    """Yield the "uai" or "bif" models whose names start with a prefix; none without the corpus."""
    root = corpus()
    if root is not None:
        for reference in json.loads((root / kind / "reference.json").read_text()):
            if reference["name"].startswith(tuple(prefixes) or ""):
                yield Case(root / kind, reference)
