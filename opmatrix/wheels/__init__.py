"""Reads macOS wheels on any machine: kernel tables, optimizer switches and linked symbols."""
