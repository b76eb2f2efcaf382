"""A study's contrasts, from what its file states to a weight for each row of its table.

A *factor* is one of the study's axes, or `variant`. A contrast gives each factor that it names a weighted sum
of that factor's values, and the sums are multiplied out. So `variant: b - a` with `errors: near - fixed` is
(b, near) − (a, near) − (b, fixed) + (a, fixed).
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.storage.stored import Stored

VARIANT = "variant"  # the factor whose values are the variants
MEAN = "mean"  # stands for equal weights on all of a factor's values
MOST_TERMS = 100_000  # of one contrast, once it is multiplied out
LONGEST_SUM = 2000  # characters
_ROUNDING = 1e-12  # a weight below this has cancelled out
_TERM_START = re.compile(
    r"""
    \ ?(?P<sign>[-+−–])?\ ?
    (
        (?P<numerator>[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)
        (\ ?/\ ?(?P<denominator>[1-9][0-9]{0,8}))?
        \ ?[*×]\ ?
    )?
    """,
    re.VERBOSE,
)

Weight = Annotated[float, Field(gt=-1e12, lt=1e12)]
Weights = dict[str, float]  # of some of a factor's values
StatedProduct = dict[str, str | dict[str, Weight] | None]  # for each factor, a sum as text or as weights
StatedContrast = StatedProduct | list[StatedProduct]  # the products of a list are added up
Levels = Mapping[str, Sequence[str]]  # each factor's values


class Term(Stored):
    """One row of the study's table, and its weight in a contrast."""

    variant: str
    cell: dict[str, str]
    weight: Weight


class Contrast(Stored):
    """A weighted sum of rows. A stated contrast gives one for each value of the factors that it leaves out.

    Attributes:
        name: As in the study's file.
        at: The value of each factor that it leaves out.
        formula: What was stated, for the table's notes.
        terms: The rows and their weights.
    """

    name: str
    at: dict[str, str]
    formula: str
    terms: Annotated[list[Term], Field(min_length=1)]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _readings(text: str, values: Sequence[str]) -> tuple[list[list[tuple[str, float]]], int]:
    """Up to two ways to read `text` as a sum of `values`, and how many characters could be read.

    A value may itself hold a sign, as "FixMatch + text" does, so the text cannot just be split at the signs.
    """
    spelt = [(_one_line(value), value) for value in values if value.strip()]
    readings: dict[int, list[list[tuple[str, float]]]] = {0: [[]]}  # by the position where they end
    furthest = 0
    for position in range(len(text)):
        if position not in readings:
            continue
        start = _TERM_START.match(text, position)
        assert start is not None  # every part of the pattern is optional
        openings = {0: 1.0} if position == 0 else {}  # where a value may begin, and its weight
        if start["sign"] or position == 0:
            weight = float(start["numerator"] or 1) / float(start["denominator"] or 1)
            openings[start.end()] = weight if start["sign"] in ("+", None) else -weight
        for (begin, weight), (spelling, value) in itertools.product(openings.items(), spelt):
            furthest = max(furthest, begin)
            if text.startswith(spelling, begin):
                longer = [[*terms, (value, weight)] for terms in readings[position]]
                end = begin + len(spelling)
                readings[end] = [*readings.get(end, []), *longer][:2]
    return readings.get(len(text), []), furthest


def read_sum(text: str, factor: str, values: Sequence[str]) -> Weights:
    """The weights in a text such as "near - fixed" or "a - 1/2 * b - 1/2 * c"."""
    if len(text) > LONGEST_SUM:
        raise VlsslError(f"the sum for {factor} has over {LONGEST_SUM:,} characters. Give it as weights.")
    text = _one_line(text)
    readings, furthest = _readings(text, values)
    if not readings:
        rest = text[furthest:]
        unknown = re.split(" [-+−–] ", rest)[0]
        raise VlsslError(
            f"{text!r} is no sum of values of {factor}, as in `a - b` or `a - 0.5 * b - 0.5 * c`. "
            f"It cannot be read from {rest!r} on. {did_you_mean(unknown, values)}"
        )
    if len(readings) > 1:
        example = ", ".join(f'"{value}": {weight:g}' for value, weight in readings[0])
        raise VlsslError(f"{text!r} can be read in two ways. Give the weights, as in {{{example}}}.")
    weights: Weights = defaultdict(float)
    for value, weight in readings[0]:
        weights[value] += weight
    return dict(weights)


def _weights(stated: str | Weights | None, factor: str, levels: Levels, controls: Sequence[str]) -> Weights:
    if factor not in levels:
        raise VlsslError(f"{factor} is neither an axis nor `variant`. {did_you_mean(factor, levels)}")
    values = [*levels[factor], *(controls if factor == VARIANT else ())]
    if stated == MEAN and MEAN not in values:
        return dict.fromkeys(levels[factor], 1 / len(levels[factor]))
    if not isinstance(stated, dict):
        return read_sum("null" if stated is None else stated, factor, values)
    for value in stated:
        if value not in values:
            raise VlsslError(f"{value!r} is no value of {factor}. {did_you_mean(value, values)}")
    return stated


def _formula(product: StatedProduct) -> str:
    def written(factor: str, stated: str | Weights | None) -> str:
        if isinstance(stated, dict):
            stated = " ".join(f"{weight:+g} × {value}" for value, weight in stated.items())
        return f"{factor} ({_one_line(stated or 'null')})"

    return " × ".join(itertools.starmap(written, product.items()))


def _terms(products: list[dict[str, Weights]], at: dict[str, str], factors: Sequence[str]) -> list[Term]:
    """The products multiplied out and added up. A factor that one leaves out has its value in `at`."""
    totals: dict[tuple[str, ...], float] = defaultdict(float)
    for product in products:
        sums = [product[factor] if factor in product else {at[factor]: 1.0} for factor in factors]
        for pairs in itertools.product(*(weights.items() for weights in sums)):
            totals[tuple(value for value, _ in pairs)] += math.prod(weight for _, weight in pairs)
    terms = []
    for values, weight in totals.items():
        cell = dict(zip(factors, values, strict=True))
        variant = cell.pop(VARIANT)
        if abs(weight) >= 1 / _ROUNDING:
            raise VlsslError(f"a row gets the weight {weight:g}. Use smaller weights.")
        if abs(weight) > _ROUNDING:
            terms.append(Term(variant=variant, cell=cell, weight=weight))
    return terms


def expand(name: str, stated: StatedContrast, levels: Levels, controls: Sequence[str] = ()) -> list[Contrast]:
    """The contrast at each value of the factors that it leaves out.

    Args:
        name: The contrast's name.
        stated: Its entry in the study's file.
        levels: The values of the axes, and the file's variants.
        controls: The variants that the study adds. They count only where they are named.

    Raises:
        VlsslError: With a message that goes on from the contrast's name.
    """
    stated_products = stated if isinstance(stated, list) else [stated]
    if not stated_products or not all(stated_products):
        raise VlsslError("nothing is compared. Add a line such as `variant: b - a`.")
    products = [
        {factor: _weights(given, factor, levels, controls) for factor, given in product.items()}
        for product in stated_products
    ]
    left_out = [factor for factor in levels if any(factor not in product for product in products)]
    terms_each = sum(math.prod(map(len, product.values())) for product in products)
    if terms_each * math.prod(len(levels[factor]) for factor in left_out) > MOST_TERMS:
        raise VlsslError(f"there are over {MOST_TERMS:,} terms in all. Name a value for more of the axes.")

    formula = " + ".join(map(_formula, stated_products))
    contrasts = []
    for values in itertools.product(*(levels[factor] for factor in left_out)):
        at = dict(zip(left_out, values, strict=True))
        terms = _terms(products, at, list(levels))
        if terms:
            contrasts.append(Contrast(name=name, at=at, formula=formula, terms=terms))
    if not contrasts:
        raise VlsslError("the weights cancel out, so it is always 0. Compare different values.")
    return contrasts
