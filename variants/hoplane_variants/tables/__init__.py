"""Exported tables, delimited or Parquet, into a `Dataset`."""
