"""Lower bounds from independent variables, and the assignments that they round to."""
