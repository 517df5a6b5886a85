"""The kinds of structured factor, which ``ttmrf.factors`` publishes."""
