"""Learn a chain from a function's values alone.

Like a cross approximation this asks for few entries, but it never gives a negative weight.
"""
