"""One reader a format. Each returns a `Source`; `scalemil.io.opening` chooses among them."""
