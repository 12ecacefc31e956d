"""The steps of the scheduled workflow, so that its YAML holds no logic."""
