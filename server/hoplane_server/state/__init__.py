"""A model's updates: one ordered, durable log, which every worker lays over its bundle."""
