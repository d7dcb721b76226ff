"""The rows of a polytope, from a file or as people type them."""

from pathlib import Path

import numpy as np

from unrectify.domains.condition_text import clauses_of
from unrectify.formats.array_files import read_arrays
from unrectify.formats.text_tables import read_text_table
from unrectify.graph.arrays import as_numbers
from unrectify.graph.columns import order_of_chosen
from unrectify.graph.network import Network
from unrectify.support.errors import DomainError
from unrectify.support.files import existing_file


def read_inequalities(given: str, net: Network) -> np.ndarray:
    """The rows of A x ≤ b with b as the last column, from inequalities or from a file's name."""
    if any(sign in given for sign in "<>=≤≥"):
        return _typed(given, net)
    file, inputs = existing_file(given, DomainError), net.input_size
    rows = np.atleast_2d(as_numbers(_stored(file, net), str(file), DomainError)).astype(np.float64)
    if rows.ndim != 2 or rows.shape[1] != inputs + 1:
        raise DomainError(
            f"{file} holds a table of the shape {rows.shape}, but the network has {inputs} inputs.",
            remedy="Give a row for each inequality: a column for each input, and b as the last.",
        )
    return rows


def _stored(file: Path, net: Network) -> np.ndarray:
    if file.suffix.lower() not in (".npy", ".npz"):
        table = read_text_table(file, None, [], net.input_names or ())
        if not (table.has_header and net.input_names):
            return table.numbers
        order = order_of_chosen(net.input_names, table.names[:-1])
        return (
            table.numbers[:, [*order, -1]] if len(order) + 1 == len(table.names) else table.numbers
        )
    if "" in (arrays := read_arrays(file)):
        return arrays[""]
    rows, limits = arrays.get("A"), arrays.get("b")
    if rows is None or limits is None or rows.shape[:1] != (limits.size,) or not rows.size:
        raise DomainError(
            f"{file} holds no polytope.",
            remedy="Save the arrays A and b, with a row of A for each value of b.",
        )
    return np.column_stack([rows.reshape(len(rows), -1), limits.ravel()])


def _typed(text: str, net: Network) -> np.ndarray:
    """A strict inequality is taken as closed."""
    (clause, *others), _ = clauses_of(text, net, holds=True)
    if others or clause.inputs is None or clause.matrix.any():
        raise DomainError(
            f"{text!r:.80} is no polytope.",
            remedy="Give inequalities on the inputs, by name or as x0, x1, …, joined by 'and'.",
        )
    return np.column_stack([-clause.inputs, clause.offset])
