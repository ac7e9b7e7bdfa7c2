"""A model as it is served, and the folder that `harden` delivers it in."""
