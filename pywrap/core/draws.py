"""Labelled draws, and their conversion to and from ArviZ's DataTree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from pywrap.core.arrays import Array

if TYPE_CHECKING:
    import xarray as xr

_ARVIZ_NAMES = {"divergent": "diverging", "n_leapfrog": "n_steps", "treedepth": "tree_depth"}


@dataclass(frozen=True)
class Variable:
    """Draws shaped (chain, draw, ...), with the name and the labels of each further axis."""

    values: Array
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def flat(self) -> Array:
        """The draws with the chains concatenated: (draw, ...)."""
        chain_count, draw_count, *shape = self.values.shape
        return self.values.reshape(chain_count * draw_count, *shape)


type Posterior = Mapping[str, Variable]  # the model's named parameters


@dataclass(frozen=True)
class Pointwise:
    """What ArviZ needs for leave-one-out cross-validation and predictive checks."""

    observed: Array  # (observation,)
    log_likelihood: Array  # (chain, draw, observation)
    replicates: Array  # (chain, draw, observation)
    labels: Sequence[Any] | None = None
    name: str = "y"
    dimension: str = "observation"
    discrete: bool = True  # ArviZ chooses its predictive plots by the values' dtype


def label_by_position(values: Mapping[str, Array]) -> dict[str, Variable]:
    """Variables whose further axes are labelled 0, 1, ..."""
    return {
        name: Variable(x, {f"{name}_{i}": range(size) for i, size in enumerate(x.shape[2:])})
        for name, x in values.items()
    }


def stack_scalars(variables: Posterior) -> tuple[list[str], Array]:
    """Every scalar quantity's name, such as "slope[May]", and draws (chain, draw, quantity)."""
    names = [
        f"{name}[{', '.join(map(str, labels))}]" if labels else name
        for name, variable in variables.items()
        for labels in product(*variable.coords.values())
    ]
    columns = [v.values.reshape(*v.values.shape[:2], -1) for v in variables.values()]
    return names, np.concatenate(columns, axis=2)


def convert_to_tree(
    variables: Posterior, statistics: Mapping[str, Array], pointwise: Pointwise | None = None
) -> xr.DataTree:
    """The groups of an ArviZ DataTree."""
    import xarray as xr

    sample_stats = {
        _ARVIZ_NAMES.get(name, name): Variable(x.astype(bool) if name == "divergent" else x)
        for name, x in statistics.items()
    }
    groups = {"posterior": _build_dataset(variables), "sample_stats": _build_dataset(sample_stats)}
    if pointwise is not None:
        name, labels = pointwise.name, pointwise.labels
        coords = {
            pointwise.dimension: list(range(len(pointwise.observed)) if labels is None else labels)
        }
        observed, replicates = (
            values.astype(np.int64 if pointwise.discrete else float, copy=False)
            for values in (pointwise.observed, pointwise.replicates)
        )
        groups |= {
            "log_likelihood": _build_dataset({name: Variable(pointwise.log_likelihood, coords)}),
            "posterior_predictive": _build_dataset({name: Variable(replicates, coords)}),
            "observed_data": xr.Dataset({name: (list(coords), observed)}, coords),
        }
    return xr.DataTree.from_dict(groups)


def extract_posterior(tree: xr.DataTree) -> dict[str, Variable]:
    """The variables of a DataTree's posterior group."""
    variables = {}
    for name, array in tree["posterior"].to_dataset().items():
        array = array.transpose("chain", "draw", ...)
        coords = {str(dim): array[dim].to_numpy().tolist() for dim in array.dims[2:]}
        variables[str(name)] = Variable(array.to_numpy(), coords)
    return variables


def _build_dataset(variables: Posterior) -> xr.Dataset:
    import xarray as xr

    arrays, coords = {}, dict[str, Any]()
    for name, variable in variables.items():
        chain_count, draw_count = variable.values.shape[:2]
        coords |= {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
        coords |= {dim: list(labels) for dim, labels in variable.coords.items()}
        arrays[name] = (["chain", "draw", *variable.coords], variable.values)
    return xr.Dataset(arrays, coords, attrs={"inference_library": "pywrap"})
