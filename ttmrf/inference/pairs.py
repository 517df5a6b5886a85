"""Two pieces of compiled work at once."""

from collections.abc import Callable
from typing import TypeVar

from ttmrf._core.budget import Budget

First = TypeVar("First")
Second = TypeVar("Second")


def run_both(
    first: Callable[[], First], second: Callable[[], Second], budget: Budget, worthwhile: bool
) -> tuple[First, Second]:
    """Return both results, using a second thread if that is ``worthwhile`` and allowed.

    If ``first`` raises, the budget is cancelled so that ``second`` stops too.
    """
    if budget.threads < 2 or not worthwhile:
        return first(), second()
    from concurrent.futures import ThreadPoolExecutor  # small queries start sooner without it

    with ThreadPoolExecutor(1) as pool:
        try:
            other = pool.submit(second)
            return first(), other.result()
        except BaseException:
            budget.cancel()
            raise
