"""Variables, factors and the models made of them."""
