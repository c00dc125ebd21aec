"""`faltung bench --blocks`: the norms and activations that lie between convolutions."""
