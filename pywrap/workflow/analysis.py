"""The contract between an analysis and the workflow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pywrap.core.draws import Pointwise, Posterior, label_by_position
from pywrap.core.notes import Note
from pywrap.core.options import Options
from pywrap.core.outputs import Outputs
from pywrap.engine import Job, Run, run_job
from pywrap.storage.records import FittedModel


@dataclass(frozen=True)
class Revision[SpecT]:
    """A choice, made from draws, to answer with another model than the one first fitted."""

    spec: SpecT  # the new main Spec
    source_name: str  # the alternative, from `Fit.fit_alternative`, whose draws it takes
    previous_name: str  # the first model stays as the alternative of this name


@dataclass(frozen=True, kw_only=True)
class Analysis[OptionsT: Options, DataT, SpecT]:
    """The functions that define an analysis. `Any` in a signature stands for its `Fit`."""

    name: str  # of its package and command, and the suffix of its `fit_` function
    title: str
    options_type: type[OptionsT]
    # A frozen dataclass of JSON values. A field added later needs a default that describes the
    # fits saved before it.
    spec_type: type[SpecT]

    # Pure functions from the table to the posterior. `load` reruns only the first.
    prepare_data: Callable[[pd.DataFrame, OptionsT], DataT]
    resolve_spec: Callable[[DataT, OptionsT], SpecT]
    build_job: Callable[[DataT, SpecT], Job | None]  # None if the call needs no draws
    label_draws: Callable[[Run, DataT, SpecT], Posterior]
    revise_spec: Callable[[Any], Revision[SpecT] | None] = lambda fit: None

    # Functions of a fit. Reading `fit.posterior` raises if the checks failed, so the generators
    # should first yield what needs no draws: that part is still shown.
    outputs: Outputs  # must hold the table "parameters" and the plot "plot"
    write_answer: Callable[[Any], Iterable[str]]
    write_notes: Callable[[Any], Iterable[Note]]
    describe_model: Callable[[Any], Iterable[str]]
    describe_priors: Callable[[Any], Mapping[str, str]]
    compute_pointwise: Callable[[Any], Pointwise]
    write_sections: Callable[[Any], Mapping[str, Sequence[str]]] = lambda fit: {}  # of the report
    select_draws: Callable[[Any], Posterior] = lambda fit: fit.posterior  # what ArviZ gets

    def sample_model(self, data: DataT, spec: SpecT, options: OptionsT) -> FittedModel[SpecT]:
        """Run the Spec's job. Draws that failed their checks keep Stan's names."""
        if (job := self.build_job(data, spec)) is None:
            return FittedModel(spec)
        run = run_job(job, seed=options.seed or 0, settings=options.get_sampler_settings())
        if run.record.diagnostics.ok:
            return FittedModel(spec, self.label_draws(run, data, spec), run.statistics, run.record)
        return FittedModel(spec, label_by_position(run.values), run.statistics, run.record)
