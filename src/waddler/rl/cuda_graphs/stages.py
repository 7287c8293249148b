"""A captured graph holds Python scalars constant, so schedules advance in stages with a capture for each."""

import math

NUM_STAGES = 16


def get_schedule_stage(steps: int, schedule_steps: int) -> int:
    """There are `NUM_STAGES` stages within `schedule_steps`, then one for each further 10 % of `steps`."""
    progress = steps / max(1, schedule_steps)
    return int(NUM_STAGES * progress) if progress < 1 else NUM_STAGES + int(math.log(progress, 1.1))
