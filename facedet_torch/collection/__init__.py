"""Many files: finding them, scanning them, resuming, and writing what was found."""
