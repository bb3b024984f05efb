"""What a saved fit holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pywrap.core.arrays import Array
from pywrap.core.draws import Posterior
from pywrap.core.notes import Note
from pywrap.engine import RunRecord

if TYPE_CHECKING:
    import pandas as pd

MAIN_MODEL = "posterior"


@dataclass(frozen=True)
class FittedModel[SpecT]:
    """One specification and its draws. A fit has a main one, and any that it is compared with."""

    spec: SpecT
    posterior: Posterior = field(default_factory=dict)  # Stan's own variables if checks failed
    statistics: Mapping[str, Array] = field(default_factory=dict)  # the sampler's
    run: RunRecord | None = None  # None if the call needed no sampling

    @property
    def has_failed(self) -> bool:
        return self.run is not None and not self.run.diagnostics.ok


@dataclass(frozen=True)
class SavedFit:
    analysis: str
    keywords: Mapping[str, Any]  # of the call
    table: pd.DataFrame  # only the columns that the fit uses
    reading_notes: list[Note]
    models: Mapping[str, FittedModel[Any]]
    tables: Mapping[str, pd.DataFrame]
