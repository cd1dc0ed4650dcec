"""Binary variables that exclude one another, taken as one categorical variable."""
