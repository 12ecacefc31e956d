"""One line an op: `entries` declares its probe, and `recipes` describes its inputs."""
