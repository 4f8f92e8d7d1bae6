"""The public sets, a file for each."""
