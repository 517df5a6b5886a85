"""The chain of stages, which stops as soon as the gap closes or cannot be closed."""

import math
import time

import numpy as np

from ttmrf._core.ascent import Ascent
from ttmrf._core.branching import Branching
from ttmrf._core.budget import Budget
from ttmrf._core.labelling import anneal, dive, round_messages
from ttmrf._typing import Bools
from ttmrf.inference.map.problem import Problem
from ttmrf.inference.map.ranking import Ranking
from ttmrf.inference.options import Options
