"""Every number that decides a verdict, each with its reason."""

FEWEST_CALIBRATION_IMAGES = 100
"""With fewer public images, the verifier's bar would accept more than 3% of strangers."""
FEWEST_STRANGERS = 200
"""A smaller crowd cannot show that a search is rare."""
