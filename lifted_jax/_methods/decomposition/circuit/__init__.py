"""The layout of a lifted model as the padded arrays of its decomposition bound."""
