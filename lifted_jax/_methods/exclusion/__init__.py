"""Variables that exclude one another: cliques taken as categorical variables, and bipartite matchings."""
