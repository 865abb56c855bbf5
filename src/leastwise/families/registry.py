"""The families that a model file or a `family=` option may name."""

from dataclasses import replace
from numbers import Real
from typing import Any

from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.families.categorical import Binomial
from leastwise.families.counts import NegativeBinomial, Poisson
from leastwise.families.family import Family
from leastwise.families.gamma import Gamma
from leastwise.families.gaussian import Gaussian
from leastwise.families.percentage import Percentage
from leastwise.families.proportion import Proportion
from leastwise.families.tweedie import Tweedie

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Binomial(),
        Proportion(),
        Percentage(),
        Poisson(),
        NegativeBinomial(),
        Gamma(),
        Tweedie(),
    )
}


def build_family(name: str, link: str | None = None, power: Any = None) -> Family:
    """Return the family that the options `family`, `link` and `power` describe."""
    require_choice("family", name, [option for option in FAMILIES if option != Proportion.name])
    return configure_family(FAMILIES[name], link, power)


def configure_family(family: Family, link: str | None, power: Any) -> Family:
    """Return `family` with the named link and Tweedie power. None keeps the default."""
    if link is not None:
        links = {option.name: option for option in (family.link, *family.alternative_links)}
        require_choice("link", link, list(links))
        family = replace(family, link=links[link])
    if power is None:
        return family
    if not isinstance(family, Tweedie):
        raise LeastwiseError(t"{Option('power')} applies only to {Option('family', 'tweedie')}.")
    if not isinstance(power, Real) or not 1 < float(power) < 10 or power == 2:
        raise LeastwiseError(
            t"{Option('power', power)} must be between 1 and 2, or between 2 and 10 for a positive response. "
            t"For 1 use {Option('family', 'poisson')}, and for 2 use {Option('family', 'gamma')}."
        )
    return replace(family, power=float(power))


def get_family_options(family: Family) -> dict[str, Any]:
    """Return the arguments of `build_family` as public options, with None for a default."""
    return {
        "family": Binomial.name if isinstance(family, Proportion) else family.name,
        "link": None if family.link == FAMILIES.get(family.name, family).link else family.link.name,
        "power": family.power if isinstance(family, Tweedie) else None,
    }
