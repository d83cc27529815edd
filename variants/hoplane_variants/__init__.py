"""Trains, prunes and profiles the variants of a node classifier."""
