"""The example tables."""

import pandas as pd

from pywrap.core.options import validate_choice
from pywrap.core.resources import DATA_DIRECTORY
from pywrap.inputs import read_table


def example(name: str) -> pd.DataFrame:
    """Read one of the tables that ship with pywrap.

    Parameters
    ----------
    name : str
        "beehive", "baseball", "schools_simulated", "impala", "waterbuck" or "frogs_simulated".

    Returns
    -------
    DataFrame
        The table.
    """
    validate_choice("name", name, sorted(path.stem for path in DATA_DIRECTORY.glob("*.csv")))
    return read_table(DATA_DIRECTORY / f"{name}.csv").reset_index(drop=True)
