"""Kernels composed from the structures of real ones, and inputs for them. Nothing in this folder imports fprev."""
