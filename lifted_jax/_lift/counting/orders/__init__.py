"""Lifted counting over an unknown linear order."""
