"""The pinned environments: their data, their locks and their building."""
