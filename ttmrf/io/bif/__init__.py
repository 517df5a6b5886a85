"""The Bayesian Interchange Format. Variables and states are named by text."""
