"""The jobs that show each cause, and what lowtide must say about them."""
