"""The judge, the recogniser, the crowd and the decoys, which score what an attack recovered."""
