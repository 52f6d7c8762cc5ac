"""A load parses the file, plans where each tensor goes, and then reads all tensors in one pass.

Throughout this folder, `saved` is state from the file and `live` is the object that it goes into.
"""
