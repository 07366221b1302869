"""The arithmetic beneath `dims`: integer polynomials as plain nested tuples.

Plain tuples compare and sort by content, so the canonical order needs no table and no addresses.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

Atom: TypeAlias = tuple[Any, ...]
"""`(SYMBOL, id)`, or the name of a function followed by its arguments, each a `Polynomial`."""
Monomial: TypeAlias = tuple[Atom, ...]
"""A sorted product of atoms; empty for the constant term."""
Term: TypeAlias = tuple[Monomial, int]
Polynomial: TypeAlias = tuple[Term, ...]
"""Terms with non-zero coefficients, highest degree first."""

SYMBOL = ""
FLOOR_DIV = "floordiv"
MODULO = "mod"
MINIMUM = "min"
MAXIMUM = "max"
BROADCAST = "broadcast"
IF_ZERO = "ifzero"

Bounds: TypeAlias = tuple[int | None, int | None]
_RELAXATIONS = 3  # Atoms opened per proof. The cost is exponential in this.


def constant(number: int) -> Polynomial:
    return (((), number),) if number else ()


def as_number(polynomial: Polynomial) -> int | None:
    """The value of a polynomial that has no atoms."""
    if not polynomial:
        return 0
    monomial, coefficient = polynomial[0]
    return None if monomial else coefficient


def collect(terms: Iterable[Term]) -> Polynomial:
    """The sum of `terms`, in canonical form."""
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = (term for term in sums.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), term[0])))


def scale(polynomial: Polynomial, factor: int) -> Polynomial:
    return tuple((monomial, number * factor) for monomial, number in polynomial) if factor else ()


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    return collect((tuple(sorted(a + b)), m * n) for a, m in left for b, n in right)


def divide(dividend: Polynomial, divisor: Polynomial, steps: int) -> Polynomial | None:
    """Long division. None if it leaves a remainder, or needs more than `steps` terms."""
    if not divisor:
        return None
    leading, leading_coefficient = divisor[0]
    quotient: list[Term] = []
    while dividend:
        monomial, coefficient = dividend[0]
        if coefficient % leading_coefficient or len(quotient) == steps:
            return None
        rest = list(monomial)
        for atom in leading:
            if atom not in rest:
                return None
            rest.remove(atom)
        term = (tuple(rest), coefficient // leading_coefficient)
        quotient.append(term)
        dividend = collect(dividend + scale(multiply((term,), divisor), -1))
    return tuple(quotient)


def weight(polynomial: Polynomial) -> int:
    """The terms and atoms in it, at every depth. A number outside int64 weighs what it equals."""
    total = 0
    for monomial, coefficient in polynomial:
        total += 1 if -(1 << 63) <= coefficient < 1 << 63 else abs(coefficient)
        for atom in monomial:
            total += 1 if atom[0] == SYMBOL else 1 + sum(map(weight, atom[1:]))
    return total


def bounds(polynomial: Polynomial) -> Bounds:
    """Numbers that it lies between, whatever its symbols are. None is no bound found."""
    negated = lower_bound(scale(polynomial, -1))
    return lower_bound(polynomial), None if negated is None else -negated


@lru_cache(maxsize=4096)
def lower_bound(polynomial: Polynomial, budget: int = _RELAXATIONS) -> int | None:
    """The better of interval arithmetic and of opening an atom, which sees `s - min(s, 8) >= 0`."""
    found = [_total(_term_low(*term) for term in polynomial)]
    if budget and len(polynomial) > 1:
        for position, (monomial, coefficient) in enumerate(polynomial):
            if len(monomial) == 1 and monomial[0][0] != SYMBOL:
                rest = polynomial[:position] + polynomial[position + 1 :]
                found.append(_opened_low(monomial[0], coefficient, rest, budget - 1))
                break
    return _best(found)


def _opened_low(atom: Atom, coefficient: int, rest: Polynomial, budget: int) -> int | None:
    """A lower bound of `coefficient * atom + rest`, with the atom's arguments in its place."""
    name, *arguments = atom
    if name == FLOOR_DIV and (divisor := as_number(arguments[1])):
        # x - (k - 1) <= k * floordiv(x, k) <= x
        slack = constant(min(0, coefficient * (1 - divisor)))
        scaled = collect(scale(arguments[0], coefficient) + scale(rest, divisor) + slack)
        low = lower_bound(scaled, budget)
        return None if low is None else -(-low // divisor)
    if name in (FLOOR_DIV, MODULO):
        return None
    lows = [lower_bound(collect(scale(case, coefficient) + rest), budget) for case in arguments]
    return _best(lows) if name == (MAXIMUM if coefficient > 0 else MINIMUM) else _worst(lows)


def _term_low(monomial: Monomial, coefficient: int) -> int | None:
    low: int | None = 1
    high: int | None = 1
    for position, atom in enumerate(monomial):
        atom_low, atom_high = _atom_bounds(atom)
        if position == 0:
            low, high = atom_low, atom_high
        elif low is None or atom_low is None or low < 0 or atom_low < 0:
            return None
        else:
            low *= atom_low
            high = None if high is None or atom_high is None else high * atom_high
    end = low if coefficient > 0 else high
    return None if end is None else end * coefficient


@lru_cache(maxsize=4096)
def _atom_bounds(atom: Atom) -> Bounds:
    name, *arguments = atom
    if name == SYMBOL:
        return 0, None
    lows = [lower_bound(argument) for argument in arguments]
    negated_highs = [lower_bound(scale(argument, -1)) for argument in arguments]
    if name in (FLOOR_DIV, MODULO):
        low, high = bounds(arguments[0])
        if name == FLOOR_DIV and (divisor := as_number(arguments[1])):
            return (
                None if low is None else low // divisor,
                None if high is None else high // divisor,
            )
        nonnegative = all(end is not None and end >= 0 for end in lows)
        return (0, high) if nonnegative else (None, None)
    # The others all equal one of their arguments.
    negated = _best(negated_highs) if name == MINIMUM else _worst(negated_highs)
    return _best(lows) if name == MAXIMUM else _worst(lows), None if negated is None else -negated


def _total(lows: Iterable[int | None]) -> int | None:
    total = 0
    for low in lows:
        if low is None:
            return None
        total += low
    return total


def _best(lows: list[int | None]) -> int | None:
    return max((low for low in lows if low is not None), default=None)


def _worst(lows: list[int | None]) -> int | None:
    known = [low for low in lows if low is not None]
    return min(known) if len(known) == len(lows) else None
