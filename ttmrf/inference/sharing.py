"""What the queries of one batch share, without it showing in their arguments."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from ttmrf._core.budget import Budget

if TYPE_CHECKING:
    from ttmrf.inference.controller import Plans


class SharedWork(NamedTuple):
    plans: "Plans | None" = None
    budget: Budget | None = None  # cancelling it stops every query of the batch
    warnings: list[str] | None = None  # collected here, and issued by the batch's own thread


shared_work: ContextVar[SharedWork] = ContextVar("shared_work", default=SharedWork())  # noqa: B039
