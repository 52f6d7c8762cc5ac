"""One module for each framework. None is imported until it is asked for."""
