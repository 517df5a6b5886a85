"""One query on many rows of evidence, or on many models."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ttmrf._core.budget import Budget
from ttmrf._memory import default_memory_limit
from ttmrf.errors import Error, ModelError
from ttmrf.inference.controller import Plans
from ttmrf.inference.options import Options, allowed_cores
from ttmrf.inference.progress import count_bar
from ttmrf.inference.query import Evidence, warn_inaccurate
from ttmrf.inference.sharing import SharedWork, shared_work
from ttmrf.model.model import Model

_WORTH_A_THREAD = 6e-4  # seconds; a shorter query mostly holds the GIL
_TASKS = 64  # into which a batch is cut, at most
_TRIAL_ROWS = 3


@dataclass
class _Rows:
    """Some rows of a batch: the task that a thread or a remote worker runs."""

    query: Callable[..., Any]
    models: Sequence[Model]
    evidence: Sequence[Evidence]
    seeds: Sequence[dict[str, int]]
    options: dict[str, Any]
    plans: Plans = field(default_factory=Plans)
    budget: Budget | None = None

    def part(self, rows: slice, **changes: Any) -> "_Rows":
        lists = self.models[rows], self.evidence[rows], self.seeds[rows]
        return _Rows(self.query, *lists, self.options | changes, self.plans, self.budget)

    def __call__(self) -> tuple[list[Any], list[str]]:
        """Return a result or an error per row, and the warnings."""
        results: list[Any] = []
        messages: list[str] = []
        token = shared_work.set(SharedWork(self.plans, self.budget, messages))
        try:
            for model, evidence, seed in zip(self.models, self.evidence, self.seeds, strict=True):
                if self.budget is not None and self.budget.interruption is not None:
                    raise self.budget.interruption
                try:
                    results.append(self.query(model, evidence, **self.options | seed))
                except Error as error:
                    results.append(error.with_traceback(None))
        finally:
            shared_work.reset(token)
        return results, messages


def batch(
    query: Callable[..., Any],
    models: Model | Iterable[Model],
    evidence_rows: Iterable[Evidence] | None = None,
    *,
    executor: Executor | None = None,
    **options: Any,
) -> list[Any]:
    """Return ``query(model, evidence, **options)`` for each row or model, in order.

    A row that fails has its ``ttmrf.Error`` in its place. Rows of one structure share a plan.
    ``threads`` and ``memory_limit`` are for the whole batch, and ``time_limit`` for each row.
    ``evidence_rows`` holds dicts, or is a pandas DataFrame in which a missing value is not
    observed. With an ``executor``, such as Dask's ``client.get_executor()``, rows run there.

    >>> from ttmrf import log_partition
    >>> spin = Model.from_ising([1.0], {}, sign=-1)
    >>> [result.log_z for result in batch(log_partition, spin, [{0: -1}, {0: +1}])]
    [-1.0, 1.0]
    """
    rows = _checked_rows(query, models, evidence_rows, options)
    n = len(rows.models)
    threads = options.get("threads") or allowed_cores()
    with count_bar(n, options.get("progress")) as advance:
        if executor is not None:
            parts = _gathered(executor, rows, 0, advance, threads=options.get("threads") or 1)
        else:
            rows.budget = Budget()
            parts = _run_here(rows, threads, advance)
    messages = [message for _, some in parts for message in some]
    if messages:
        warn_inaccurate(f"{len(messages)} of {n} rows missed their accuracy; first: {messages[0]}")
    return [result for results, _ in parts for result in results]


def _checked_rows(query: Any, models: Any, evidence_rows: Any, options: dict[str, Any]) -> _Rows:
    if not callable(query):
        raise ModelError(f"query must be a function, such as ttmrf.marginals; got {query!r}")
    shared = {name: value for name, value in options.items() if hasattr(Options, name)}
    Options.checked(shared, [options.get("method", "auto")])  # type: ignore[arg-type]
    if isinstance(evidence_rows, Mapping):
        raise ModelError("evidence_rows must be a list of dicts: write [evidence] for one")
    if hasattr(evidence_rows, "columns"):
        evidence_rows = _frame_rows(evidence_rows, models if isinstance(models, Model) else None)
    evidence = None if evidence_rows is None else list(evidence_rows)
    if isinstance(models, Model):
        models = [models.copy()] * (1 if evidence is None else len(evidence))
    models = list(models)
    if evidence is not None and len(evidence) != len(models):
        raise ModelError(f"{len(models)} models need as many evidence rows; got {len(evidence)}")
    seeds: list[dict[str, int]] = [{}] * len(models)
    if getattr(query, "__name__", "") == "sample" and options.get("seed") is not None:
        seeds = [{"seed": options["seed"] + row} for row in range(len(models))]  # independent rows
    return _Rows(
        query, models, evidence or [None] * len(models), seeds, options | {"progress": False}
    )


def _frame_rows(frame: Any, model: Model | None) -> list[Evidence]:
    """Leave out what pandas calls missing, unless the variable has a state of that name."""
    rows: list[dict[Any, Any]] = [{} for _ in range(len(frame))]
    for variable, column in frame.items():
        has_none = model is not None and None in model.states(variable)
        for row, value, missing in zip(rows, column.tolist(), column.isna().tolist(), strict=True):
            if not missing or (has_none and value is None):
                # A column of whole numbers turns into floats once one of them is missing.
                row[variable] = int(value) if isinstance(value, float) and value % 1 == 0 else value
    return list(rows)


def _run_here(rows: _Rows, threads: int, advance: Callable[[int], None]) -> list[Any]:
    """Run the rows on this thread for as long as they prove too quick to gain from others."""
    assert rows.budget is not None
    n, slow_rows = len(rows.models), 0
    parts: list[Any] = []
    for row in range(n):
        if slow_rows >= _TRIAL_ROWS and threads > 1 and n - row > 1:
            memory = (rows.options.get("memory_limit") or default_memory_limit()) / threads
            with ThreadPoolExecutor(threads) as pool:
                return parts + _gathered(pool, rows, row, advance, threads=1, memory_limit=memory)
        started = time.perf_counter()
        parts.append(rows.part(slice(row, row + 1))())
        seconds = time.perf_counter() - started
        slow_rows = slow_rows + (1 + 2 * (seconds > 0.05)) if seconds > _WORTH_A_THREAD else 0
        advance(1)
    return parts


def _gathered(
    executor: Executor, rows: _Rows, start: int, advance: Callable[[int], None], **changes: Any
) -> list[Any]:
    n = len(rows.models)
    cuts = sorted({start + (n - start) * i // _TASKS for i in range(_TASKS + 1)})
    futures: list[Future] = []
    try:
        for first, end in itertools.pairwise(cuts):
            futures.append(executor.submit(_run, rows.part(slice(first, end), **changes)))
        for future in futures:
            advance(len(future.result()[0]))
        return [future.result() for future in futures]
    except BaseException as raised:
        if rows.budget is not None:
            rows.budget.cancel(raised)
        for future in futures:
            future.cancel()
        raise


def _run(rows: _Rows) -> tuple[list[Any], list[str]]:
    return rows()
