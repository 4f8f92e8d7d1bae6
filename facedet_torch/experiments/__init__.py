"""What the commands run: settings in, files out."""
