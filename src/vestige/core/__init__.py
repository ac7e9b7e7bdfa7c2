"""What every layer uses: devices, stored work, seeds, progress and the user's own code."""
