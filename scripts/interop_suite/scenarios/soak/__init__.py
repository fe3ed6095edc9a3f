"""After writes of every kind and crashes of every part, each subscriber's copy equals FROST-Server's tables.

SOAK_SEED repeats the order of the writes and of the crashes. How the two interleave depends on the machine.
"""

from interop_suite.scenarios.soak.scenario import play
from interop_suite.support.frost import PROGRAMS

__all__ = ["PROGRAMS", "play"]
