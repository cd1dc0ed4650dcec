"""A folder for each family of methods, with the structures that only it uses."""
