"""Which parameters are free, and which are shared between classes, fixed, or tied by constraints."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxcount.errors import InputError
from jaxcount.model.equalities import UnknownKey, read_equalities, solutions
from jaxcount.model.slots import Slots


@dataclass(frozen=True)
class Restrictions:
    """What a model's `common`, `fixed` and `constraints` say of its slots."""

    slots: Slots

    @cached_property
    def sources(self) -> tuple[np.ndarray, np.ndarray]:
        """[class, slot]: the number of each distinct parameter, or -1; and the values of those at -1."""
        source = np.where(
            self.slots.active, np.arange(self.slots.active.size).reshape(self.slots.active.shape), -1
        )
        constants = np.zeros(self.slots.active.shape)
        for key in self.slots.model.common:
            for position in self._constrainable(key, "common"):
                owners = self.slots.active[:, position]
                source[owners, position] = source[owners, position][0]
        for klass, key, value in self.slots.model.fixed:
            positions = self._constrainable(key, "fixed")
            if len(positions) > 1:
                raise InputError(f"`fixed` names `{key}`, which is several parameters. Name each one.")
            (position,) = positions
            if klass and not self.slots.active[klass - 1, position]:
                raise InputError(f"`fixed` names `{key}` in class {klass}, which has no such parameter.")
            named = (
                source[:, position] == source[klass - 1, position]
                if klass
                else self.slots.active[:, position]
            )
            constants[named, position] = self.slots.coordinate(self.slots.slots[position], value)
            source[named, position] = -1
        # The last class is the reference while fitting.
        source[-1, self.slots.positions("coefficient", "membership")] = -1
        free = source >= 0
        source[free] = np.unique(source[free], return_inverse=True)[1]
        return source, constants

    @cached_property
    def span(self) -> tuple[np.ndarray, np.ndarray]:
        """The raw parameters that all constraints allow: an origin, and a basis [class, slot, free]."""
        source, constants = self.sources
        basis = (source[:, :, None] == np.arange(source.max() + 1)).astype(float)
        if not self.slots.model.constraints:
            return constants, basis
        weights, offsets = self._equalities
        system = np.column_stack(
            [np.tensordot(weights, basis, 2), np.tensordot(weights, constants, 2) + offsets]
        )
        if (found := solutions(system)) is None:
            raise InputError("The `constraints` contradict each other, or `fixed`. Remove one.")
        return constants + basis @ found[0], basis @ found[1]

    @property
    def is_held(self) -> np.ndarray:
        """[class, slot]: whether the user has set its value."""
        return np.logical_and(
            ~self.span[1].any(axis=2), [slot.part != "membership" for slot in self.slots.slots]
        )

    @cached_property
    def kinds(self) -> np.ndarray:
        """[class]: equal for classes that can change places and leave the model as it is."""
        source, constants = self.sources
        own = [slot.part != "membership" for slot in self.slots.slots]
        forms = np.hstack([self.slots.active, (source < 0)[:, own], constants])

        def can_swap(a: int, b: int) -> bool:
            if not np.array_equal(forms[a], forms[b]) or not self.slots.model.constraints:
                return np.array_equal(forms[a], forms[b])
            weights, offsets = self._equalities
            swapped = weights.copy()
            swapped[:, [a, b]] = weights[:, [b, a]]
            origin, basis = self.span
            return np.allclose(np.tensordot(swapped, origin, 2), -offsets) and np.allclose(
                np.tensordot(swapped, basis, 2), 0
            )

        return np.array([next(a for a in range(b + 1) if can_swap(a, b)) for b in range(len(forms))])

    @cached_property
    def _equalities(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights [equality, class, slot] and offsets, whose sums with the raw parameters are zero."""
        keys = {
            key: i for i, slot in enumerate(self.slots.slots) for key in (slot.key, slot.key.replace(" ", ""))
        }
        weights, offsets, classes = [], [], len(self.slots.active)
        for text in self.slots.model.constraints:
            try:
                equalities = read_equalities(text, keys)
            except UnknownKey as unknown:
                self.slots.find(unknown.key, "constraints")
                raise InputError(
                    f"`constraints` names `{unknown.key}`. Name single coefficients, as in `params`."
                ) from None
            for summands in equalities:
                terms = [(one.weight, one.klass, keys[one.key]) for one in summands if one.key]
                for _, klass, position in terms:
                    self._check_constrained(klass, position)
                # Without a class, it holds in each that has those coefficients.
                holds = self.slots.active[:, [position for _, klass, position in terms if not klass]].all(
                    axis=1
                )
                if not holds.any():
                    raise InputError(
                        f'No class has all the coefficients of "{text}". Name their classes with @.'
                    )
                for each in np.flatnonzero(holds):
                    weights.append(row := np.zeros((classes, len(self.slots.slots))))
                    for weight, klass, position in terms:
                        row[klass - 1 if klass else each, position] += weight
                    offsets.append(sum(one.weight for one in summands if not one.key))
        return np.array(weights), np.array(offsets, float)

    def _check_constrained(self, klass: int, position: int) -> None:
        slot = self.slots.slots[position]
        if slot.part == "membership":
            raise InputError(
                f"`constraints` cannot hold `{slot.key}`. Change the `membership` formula instead."
            )
        if slot.kind != "coefficient":
            raise InputError(
                f"`constraints` names `{slot.key}`, which is no coefficient. Use `common` or `fixed`."
            )
        if klass > len(self.slots.active) or (klass and not self.slots.active[klass - 1, position]):
            raise InputError(
                f"`constraints` names `{slot.key}` in class {klass}, which has no such parameter."
            )

    def _constrainable(self, key: str, argument: str) -> list[int]:
        positions = self.slots.find(key, argument)
        if any(self.slots.slots[position].part == "membership" for position in positions):
            raise InputError(f"`{argument}` cannot hold `{key}`. Change the `membership` formula instead.")
        return positions
