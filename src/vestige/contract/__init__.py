"""What every attack, defence and metric must keep to: ours in the tests, and a plug-in's under `check`."""
