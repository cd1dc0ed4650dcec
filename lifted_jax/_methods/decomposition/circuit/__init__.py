"""From a lifted model to the padded arrays of its decomposition bound."""
