"""The way of a TensorFlow graph through split, merge and link.

As with GE, a unit's rewrites are done over again on the source graph, so that names, devices and
control edges stay where they are.
"""

from graphpool.scheduler.tf.linking import link
from graphpool.scheduler.tf.splitting import split

__all__ = ["link", "split"]
