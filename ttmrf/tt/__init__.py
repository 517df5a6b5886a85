"""Tensor trains: arrays with too many axes to store, held as a chain of small cores."""

from ttmrf.tt.matrix import TTMatrix
from ttmrf.tt.product import RoundedProduct, rounded_product
from ttmrf.tt.train import TensorTrain

__all__ = ["RoundedProduct", "TTMatrix", "TensorTrain", "rounded_product"]
