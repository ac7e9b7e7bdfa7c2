"""Each attack gives every image a score, which is higher for a likelier member."""
