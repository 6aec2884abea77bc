"""Explainers that search the latent space of a variational autoencoder: C-CHVAE and REVISE."""
