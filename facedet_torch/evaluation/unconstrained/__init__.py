"""Any detectors on whole pictures, as in the thesis."""
