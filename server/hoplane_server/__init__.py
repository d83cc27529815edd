"""Answers each request from the fastest variant within its tolerance."""
