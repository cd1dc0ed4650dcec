"""Markov logic files, in the dialects of Alchemy, Tuffy, pracmln and LoMRF."""
