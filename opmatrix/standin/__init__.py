"""The stand-in GPU: a PluggableDevice that carries a release's kernel table on Linux."""
