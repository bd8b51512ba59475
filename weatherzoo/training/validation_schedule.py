"""When a run validates, and on how many samples.

A run validates on all samples whenever it saves. A short run saves too seldom for that to give a
curve, so it also validates in between, on as many samples as it can without being slowed.
"""

import math

from weatherzoo.training.plan import Plan

CURVE_POINTS = 10
EXTRA_COST = 0.03  # of all the validations between saves, as a share of the training's cost
BACKWARD_COST = 3  # of a forward and a backward pass, in forward passes
# A validation of this many forward passes and values takes well under a second, even on a CPU.
FREE_PASSES, FREE_VALUES = 64, 2**21


class ValidationSchedule:
    """The steps after which a run validates. Steps count from 1 here, as they do in the logs."""

    def __init__(self, plan: Plan) -> None:
        training = plan.config.training
        self._training, self._all = training, len(plan.valid)
        steps = max(training.steps, 1)
        # The steps between two saves are divided into equal parts, of two steps at the least.
        self._span = min(training.checkpoint_every, steps)
        self._parts = max(1, min(math.ceil(CURVE_POINTS * self._span / steps), self._span // 2))
        extra = max(1, steps * (self._parts - 1) // self._span)
        affordable = int(EXTRA_COST * BACKWARD_COST * steps * training.batch_size / extra)
        free = min(FREE_PASSES, FREE_VALUES // math.prod(plan.cache.frame_shape))
        self._few = min(self._all, max(1, max(affordable, free) // plan.valid.steps))

    def samples(self, step: int) -> int:
        """Return how many samples are validated after this step, which is 0 after most."""
        if self._training.is_checkpoint(step):
            return self._all
        ends_a_part = step * self._parts % self._span < self._parts
        return self._few if ends_a_part else 0
