"""Moves state to and from files. The modules here are shared by the folders below them."""
