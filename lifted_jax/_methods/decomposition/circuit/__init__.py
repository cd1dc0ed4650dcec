"""This package lays a lifted model out as the padded arrays of its decomposition bound."""
