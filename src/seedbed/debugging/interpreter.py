"""Runs a jaxpr one operation at a time, and tracks where each NaN or infinity came from.

Stopping at the first such value would blame the wrong line: attention masks hold infinities, and
`jnp.where` discards NaNs. So each value carries its origin, and only the origins that reach a
result count.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from seedbed.debugging.sites import Scope, Site
from seedbed.debugging.values import ValueRange, has_nan, is_finite

_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
}
"""The primitives that only call another jaxpr, each with the parameter that holds it."""


class Origin(NamedTuple):
    """The operation that made a value which is not finite, or that first used such an argument."""

    order: int
    """How many operations ran before it."""
    argument: str | None = None
    """The name of the step's argument, if that was not finite to begin with."""
    operation: str | None = None
    site: Site = Site(None, None, None)
    inputs: tuple[ValueRange, ...] = ()
    output: ValueRange | None = None


class Tracked(NamedTuple):
    """An array, and its origin if it is not finite. A constant infinity has no origin."""

    value: Any
    origin: Origin | None = None

    @classmethod
    def argument(cls, name: str, value: Any) -> "Tracked":
        """Starts to track an argument of the step."""
        if is_finite(value):
            return cls(value)
        return cls(value, Origin(-1, argument=name, output=ValueRange.of(value)))


class Interpreter:
    """Evaluates jaxprs on tracked values."""

    def __init__(self) -> None:
        self._counter = itertools.count()

    def run(self, jaxpr: Any, arguments: Sequence[Tracked], scope: Scope) -> list[Tracked]:
        """Returns the outputs of an open or a closed jaxpr."""
        constants = [Tracked(x) for x in getattr(jaxpr, "consts", ())]
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
        reads = itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))
        reads_left = collections.Counter(x for x in reads if not isinstance(x, Literal))

        def read(variable: Any) -> Tracked:
            if isinstance(variable, Literal):
                return Tracked(variable.val)
            reads_left[variable] -= 1
            # Forgetting a value after its last use keeps the memory near a compiled step's.
            return values[variable] if reads_left[variable] else values.pop(variable)

        for equation in jaxpr.eqns:
            outputs = self._apply(equation, [read(x) for x in equation.invars], scope)
            for variable, output in zip(equation.outvars, outputs, strict=True):
                if reads_left[variable]:
                    values[variable] = output
        return [read(x) for x in jaxpr.outvars]

    def _apply(self, equation: JaxprEqn, inputs: list[Tracked], scope: Scope) -> list[Tracked]:
        name, parameters = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.run(parameters[_CALLS[name]], inputs, scope.inside(equation))
        if name == "cond":
            branch = parameters["branches"][int(inputs[0].value)]
            return self.run(branch, inputs[1:], scope.inside(equation))
        if name == "while":
            return self._loop(parameters, inputs, scope.inside(equation))
        with equation.ctx.manager:
            result = equation.primitive.bind(*(x.value for x in inputs), **parameters)
        outputs = result if equation.primitive.multiple_results else [result]
        if all(map(is_finite, outputs)):
            return [Tracked(x) for x in outputs]
        if name == "scan":  # It may have thousands of iterations, so it first ran compiled.
            return self._scan(equation, inputs, scope.inside(equation))
        order = next(self._counter)
        return [
            Tracked(x, None if is_finite(x) else _origin_of(x, equation, inputs, scope, order))
            for x in outputs
        ]

    def _scan(self, equation: JaxprEqn, inputs: list[Tracked], scope: Scope) -> list[Tracked]:
        body, length = equation.params["jaxpr"], equation.params["length"]
        # What is scanned over, or stacked, has one more axis outside the body than inside it.
        fixed = sum(np.ndim(x.value) == y.ndim for x, y in zip(inputs, body.in_avals, strict=True))
        results: list[Any] = [variable.aval for variable in equation.outvars]
        carried = sum(x.ndim == y.ndim for x, y in zip(results, body.out_avals, strict=True))
        constants, carry = inputs[: fixed - carried], inputs[fixed - carried : fixed]
        rows = {}
        for index in reversed(range(length)) if equation.params["reverse"] else range(length):
            slices = [_derived(x.value[index], [x]) for x in inputs[fixed:]]
            outputs = self.run(body, [*constants, *carry, *slices], scope)
            carry, rows[index] = outputs[:carried], outputs[carried:]
        columns = zip(*(rows[index] for index in range(length)), strict=True)
        return [*carry, *(_derived(jnp.stack([x.value for x in xs]), xs) for xs in columns)]

    def _loop(self, parameters: Any, inputs: list[Tracked], scope: Scope) -> list[Tracked]:
        first = parameters["cond_nconsts"]
        second = first + parameters["body_nconsts"]
        for_condition, for_body, carry = inputs[:first], inputs[first:second], inputs[second:]
        while True:
            (going,) = self.run(parameters["cond_jaxpr"], [*for_condition, *carry], scope)
            if not np.any(going.value):
                return carry
            # Under vmap there is a condition per example, and finished ones keep their carry.
            advanced = self.run(parameters["body_jaxpr"], [*for_body, *carry], scope)
            carry = [
                _chosen(going.value, new, old) for new, old in zip(advanced, carry, strict=True)
            ]


def _chosen(going: Any, new: Tracked, old: Tracked) -> Tracked:
    if np.all(going):
        return new
    mask = np.reshape(going, np.shape(going) + (1,) * (np.ndim(new.value) - np.ndim(going)))
    return _derived(jnp.where(mask, new.value, old.value), [old, new])


def _derived(value: Any, sources: Iterable[Tracked]) -> Tracked:
    """Tracks a value that only rearranges the elements of `sources`."""
    return Tracked(value, None if is_finite(value) else earliest_origin(sources))


def earliest_origin(values: Iterable[Tracked]) -> Origin | None:
    """Returns the origin that came first, if any of the values has one."""
    origins = [x.origin for x in values if x.origin]
    return min(origins, key=lambda origin: origin.order, default=None)


def _origin_of(
    output: Any, equation: JaxprEqn, inputs: list[Tracked], scope: Scope, order: int
) -> Origin | None:
    """Returns the origin of an output that is not finite: an input's, or else this operation."""

    def here(argument: str | None) -> Origin:
        numbers = [x.value for x in inputs if not _is_random_key(x.value)]
        ranges = tuple(map(ValueRange.of, numbers))
        site = scope.site_of(equation)
        return Origin(order, argument, equation.primitive.name, site, ranges, ValueRange.of(output))

    causes = [x for x in _contributing(equation, inputs) if not is_finite(x.value)]
    is_nan = has_nan(output)
    if is_nan and any(has_nan(x.value) for x in causes):
        causes = [x for x in causes if has_nan(x.value)]
    earliest = earliest_origin(causes)
    if earliest is None:
        is_a_mask = bool(causes) and not is_nan
        return None if is_a_mask else here(None)
    # A bad argument has no line of its own, so it is reported at the first one of interest.
    if earliest.argument and _interest(scope.site_of(equation)) > _interest(earliest.site):
        return here(earliest.argument)._replace(order=earliest.order)
    return earliest


def _contributing(equation: JaxprEqn, inputs: list[Tracked]) -> list[Tracked]:
    """Returns the inputs, without the values that a selection discards."""
    if equation.primitive.name != "select_n":
        return inputs
    which, *cases = inputs
    return [
        case._replace(value=np.where(np.asarray(which.value) == index, np.asarray(case.value), 0))
        for index, case in enumerate(cases)
    ]


def _interest(site: Site) -> tuple[bool, bool, bool]:
    return bool(site.user_line), bool(site.layer), bool(site.seedbed_line)


def _is_random_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
