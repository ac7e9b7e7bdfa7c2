"""Loads the model and the data of an audit, and checks them before the long work."""
