"""The public form of a coefficient path."""

from dataclasses import dataclass

from leastwise.data.tables import Table, make_table
from leastwise.models.penalised.path import CoefficientPath
from leastwise.presentation.page import Page, Renderable
lazy from leastwise.presentation.penalised_summary import build_path_page


@dataclass(frozen=True, eq=False, repr=False)
class Path(Renderable, CoefficientPath):
    """Exact penalised coefficients for each alpha, in the user's units."""

    frame_library: str

    def table(self) -> Table:
        """A table of `alpha, term, estimate`, with a row for each coefficient that is not zero."""
        return make_table(self.to_columns(), self.frame_library)

    def build_page(self) -> Page:
        return build_path_page(self)
