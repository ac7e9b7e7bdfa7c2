"""Every number that decides a verdict or the gate, each with its reason.

They were chosen with `benchmarks/simulated_verdicts.py` and on the tuning people, and never on a reported case.
"""

# Classes.

EXPOSURE_LIMIT = 20
"""A model that knows only sex and age, or only the kind of thing, narrows a crowd by less than this."""
CONFIDENCE = 0.95
"""What "surely" means: each end of an interval holds with this probability."""
FALSE_ALARM_RATE = 0.08
"""The share of harmless models in which luck may make any class leak, however many classes there are.

It is as high as a pass rate of 90% for harmless models allows, since a lower one would miss more single leaks.
"""
LEAST_LUCK = 0.57
"""The least spread, as a normal score, that luck is taken to give the lower end of a class's interval.

A harmless model's templates find look-alikes more often than strangers' photos do, so these alone understate luck.
"""
MAJORITY = 0.5
"""A class's pictures are near copies of each other, so they count as one trial, which more than this share decides."""
FALSE_ACCEPT_RATE = 0.001
"""The share of strangers that the verifier accepts for a class, as is usual in face verification."""
FEWEST_CALIBRATION_IMAGES = 100
"""With fewer public images to set its bar, the verifier would accept more than 3% of strangers."""
FEWEST_STRANGERS = 200
"""A smaller crowd has fewer than ten strangers past the limit, which leaves every interval too wide to be of use."""

# The gate, and comparisons.

MOST_UNCLEARED = 0.15
"""Even under a harmless model, about one class in fifteen lies too near the limit to be cleared."""
SMALL_FACTOR = 2.0
"""A change of exposure by less than this, at the limit, is small: another seed often moves a class as far."""
SMALL_SHARE = 0.15
"""The same for the share of the classes whose pictures are confirmed."""
SMALL_MEMBERSHIP_CHANGE = 0.05
"""The same for membership's AUC, and for its true positives at 1% false."""
