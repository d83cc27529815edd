"""Measures the variants, bounds their loss, and decides which one meets a tolerance."""
