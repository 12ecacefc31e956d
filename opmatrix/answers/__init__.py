"""Answers to users' questions, as plain functions that return typed values."""
