"""Formats of labels that people make themselves. `archive.exporters` writes the first three."""
