"""Protocols: scores or detections and the truth in, numbers out."""
