"""Every number that decides a verdict or the gate, each with its reason.

They were chosen by simulation and on the tuning data, and never on a reported case.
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
FEWEST_LEAKS_AT_A_GLANCE = 3
"""A first look counts only if it proves so many leaks, which luck all but never gives."""
MAJORITY = 0.5
"""A class's pictures are near copies of each other, so they count as one trial, which more than this share decides."""
FALSE_ACCEPT_RATE = 0.001
"""The share of strangers that the verifier accepts for a class, as is usual in face verification."""
FEWEST_CALIBRATION_IMAGES = 100
"""With fewer public images to set its bar, the verifier would accept more than 3% of strangers."""
FEWEST_STRANGERS = 200
"""A smaller crowd has fewer than ten strangers past the limit, which leaves every interval too wide to be of use."""

# Membership: the limits.

MEMBERSHIP_AUC_LIMIT = 0.6
"""Nearly every model leaks a little. Below this, an outsider's guess is little better than a coin's."""
MEMBERSHIP_TPR_LIMIT = 0.05
"""The share of the members that may be picked out at 1% false positives: five times what chance picks out."""
CLASS_AUC_CEILING = 0.7
"""A class has too few images to be bounded as tightly as the whole, so a pass bounds it by this."""
CLASS_TPR_CEILING = 0.25
"""The same for its true positives at 1% false."""
FEWEST_CLASS_IMAGES = 150
"""With fewer on either side, even a harmless class often reaches those ceilings, so it is bounded with others."""

# Membership: luck.

MEMBERSHIP_FALSE_ALARM_RATE = 0.01
"""The share of harmless models in which luck may make the images, the people or any class leak."""
FIGURES_TRIED = 14
"""Two figures of each of seven attacks share that rate. The number is fixed, so that another attack softens nothing."""
SMALL_CLASS_DOUBT_RATE = 0.01
"""How often luck may make one attack put any small class past its ceiling, which stops a pass."""

# Membership: the checks of the split.

CHECK_AUC = 0.55
"""Sides that are told apart this well without the model, or the wrong way round, could hide or feign half the limit."""
CHECK_FALSE_ALARM_RATE = 0.001
"""How often luck may make one figure of a check fail a sound split."""
SWAPPED_DEVIATIONS = 4
"""By so many standard errors must test accuracy exceed training accuracy. One person's images make three too few."""
NEAR_COPY_RATIO = 0.5
"""A test image is a near copy if one training image is this much nearer than the tenth. A few others are too."""
MOST_NEAR_COPIES = 0.1
"""Where more of the test images are near copies, the rest likely hold copies that were changed too much to find."""
MOST_SHARED_PEOPLE = 0.1
"""Where more of the test people also have training images, the split was not made by person."""
MOST_UNGROUPED = 0.1
"""Where more of either side's images name no person, the people who are named do not stand for the rest."""
LEAST_EXAMINED = 0.99
"""Of the training images, by their classes. Were all the rest exposed, that would be a fifth of the limit."""
LEARNT_ACCURACY = 0.97
"""Of the test images that the references get wrong, a better model still misses more than the rest of this share."""
FEWEST_HARD_IMAGES = 30
"""On fewer such images, a good model is too often right on all."""
MOST_TIED = 0.05
"""Where more of the images get exactly one score, the model rounds away what its weights know."""
UNFAIR_REFERENCE_RATE = 1e-4
"""How often luck may refuse a reference of the user's that learnt a random half of both sides."""

# Membership: the amount of data.

FEWEST_IMAGES = 50
"""With fewer on either side, only a total leak could be told from luck."""
FEWEST_PEOPLE = 20
"""Where not all images are drawn, no person may fill more than one such share of a side."""
TRIALS_FOR_A_PASS = 600
"""With so many test images, or people, nine harmless models in ten have their intervals within the limits."""
GROUPED_TRIALS_FOR_A_PASS = 300
"""The same for people counted by their unequal numbers of images. That count takes each one's images as all alike."""
ASSUMED_BASE_RATE = 0.1
"""For saying what a figure means: the share of the images that an outsider tries which were trained on."""

# The gate, and comparisons.

MOST_UNCLEARED = 0.15
"""Even under a harmless model, about one class in fifteen lies too near the limit to be cleared."""
SMALL_FACTOR = 2.0
"""A change of exposure by less than this, at the limit, is small: another seed often moves a class as far."""
SMALL_SHARE = 0.15
"""The same for the share of the classes whose pictures are confirmed."""
SMALL_MEMBERSHIP_CHANGE = 0.05
"""The same for membership's AUC, and for its true positives at 1% false."""
