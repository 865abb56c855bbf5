"""The basis, cross-products and coordinates of a design with smooth terms."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.terms import Design, Term
from leastwise.errors import LeastwiseError
from leastwise.models.core.rank import list_alias_notices
from leastwise.notices import Notice
from leastwise.solvers.additive.coordinates import Coordinates, build_coordinates
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.conditioning import NormalEquations, build_normal_equations
from leastwise.solvers.linear.cross_products import MAX_WIDTH, CrossProducts, compute_cross_products
from leastwise.solvers.linear.pseudo_inverse import invert_gram


@dataclass(frozen=True, eq=False)
class AdditiveProblem:
    dataset: Dataset
    parametric_dataset: Dataset  # the same rows, without the smooth terms
    parametric_system: NormalEquations
    basis: Basis  # conditions the parametric columns, and leaves those of the smooths as they are
    sums: CrossProducts  # on `basis`, for the response less `parametric_system.y_shift`
    gram: np.ndarray  # Z'WZ, for one linear predictor
    coordinates: Coordinates
    notices: tuple[Notice, ...]

    @property
    def column_means(self) -> np.ndarray:
        is_smooth, means = self.dataset.recipe.design.is_smooth_column, np.empty(len(self.basis.shift))
        means[is_smooth] = self.sums.gram.column_sums[is_smooth[self.basis.retained]] / self.sums.gram.total_weight
        means[~is_smooth] = self.parametric_system.means
        return means


def build_additive_problem(dataset: Dataset, predictor_count: int) -> AdditiveProblem:
    design = dataset.recipe.design
    if design.width * predictor_count > MAX_WIDTH:
        widest = max(design.terms, key=lambda term: term.width)
        raise LeastwiseError(
            f"The model has {design.width * predictor_count:,} coefficients ({widest.width * predictor_count:,} for "
            f"{widest.label}), and one with smooths takes at most {MAX_WIDTH:,}. Lower k, or pool rare levels."
        )
    parametric_dataset = replace_smooth_terms(dataset)
    system = build_normal_equations(parametric_dataset)
    basis = _embed_basis(system.basis, design)
    sums = dataset.reduce(partial(_sum_cross_products, basis, system.y_shift))
    gram = sums.gram.toarray()
    coordinates, aliased_terms = build_coordinates(design, basis, gram)
    if (count := np.count_nonzero(~coordinates.penalties.any(axis=0))) >= dataset.observation_count:
        raise LeastwiseError(
            f"Too few rows: the {dataset.observation_count:,} rows leave nothing beyond {count:,} unpenalised "
            "coefficients, of which each s(x) has one. Add rows, remove terms, or use s(x, shrink=True)."
        )
    notices = list_alias_notices(parametric_dataset, system)
    notices += [Notice("smooth_linear_part_aliased", {"term": term.label}) for term in aliased_terms]
    coordinates = replace(coordinates, predictor_count=predictor_count)
    return AdditiveProblem(dataset, parametric_dataset, system, basis, sums, gram, coordinates, tuple(notices))


def invert_unpenalised_gram(dataset: Dataset) -> tuple[Basis, np.ndarray]:
    """Return the basis, and the matrix on it whose quadratic forms are the leverages without any penalty."""
    problem = build_additive_problem(dataset, 1)
    inverse = invert_gram(problem.coordinates.project_gram(problem.gram), rtol=1e-11)
    return problem.basis, problem.coordinates.expand_covariance(inverse)


def _sum_cross_products(basis: Basis, y_shift: float, rows: Rows) -> CrossProducts:
    return compute_cross_products(basis.transform_rows(rows.x), rows.y_minus_offset - y_shift, rows.weights)


def replace_smooth_terms(dataset: Dataset, replacements: tuple[Term, ...] = ()) -> Dataset:
    """Return the same rows, with the terms `replacements` in place of the smooth terms."""
    recipe, terms = dataset.recipe, dataset.recipe.design.terms
    design = Design(
        recipe.design.intercept, tuple(dict.fromkeys([*(term for term in terms if not term.is_smooth), *replacements]))
    )
    if not design.width:
        raise LeastwiseError("A smooth term is a deviation from the intercept, so the model needs one.")
    required = [name for term in terms if term.is_smooth for v in term.variables for name in v.required_columns]
    required += [factor.label for factor in recipe.design.factors if factor.label in recipe.row_filter.label_columns]
    complete_case_columns = tuple(dict.fromkeys([*recipe.complete_case_columns, *required]))
    return replace(dataset, recipe=replace(recipe, design=design, complete_case_columns=complete_case_columns))


def _embed_basis(basis: Basis, design: Design) -> Basis:
    """Return the basis of the whole design, given that of its parametric columns."""
    is_smooth = design.is_smooth_column
    columns = np.flatnonzero(~is_smooth)

    def embed_rows(values: np.ndarray) -> np.ndarray:
        embedded = np.zeros((design.width, *values.shape[1:]))
        embedded[columns] = values
        return embedded

    return replace(
        basis,
        shift=embed_rows(basis.shift),
        retained=np.union1d(columns[basis.retained], np.flatnonzero(is_smooth)),
        orthogonalised=columns[basis.orthogonalised],
        combinations=embed_rows(basis.combinations),
        null_space=embed_rows(basis.null_space),
    )
