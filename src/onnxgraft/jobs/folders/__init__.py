"""Whole exported folders, as optimum and transformers.js have them."""
