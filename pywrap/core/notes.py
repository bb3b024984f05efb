"""The record of a caveat about a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """A statement of what the data can or cannot tell.

    Parameters
    ----------
    code : str
        A short, stable identifier for programs, such as "separation".
    text : str
        The statement, for people.
    """

    code: str
    text: str

    def __str__(self) -> str:
        return self.text
