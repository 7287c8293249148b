"""Reward terms: functions from a `StepContext` to one unweighted value per environment.

A term changes no state, and a penalty is positive here, as its weight carries the sign. `common` needs only
the robot's state. The other modules read the commands and filters of one family of tasks. A term that
a single skill uses is in that task's file.
"""
