"""The class threat: what a model gives away about how its classes look."""
