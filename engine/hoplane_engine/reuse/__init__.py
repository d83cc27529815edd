"""Exact reuse: rows are kept until an update reaches them. It changes speed, never an answer."""
