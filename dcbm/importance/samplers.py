"""Where the first release documented `Sampler`."""

from dcbm.importance.betting.samplers import Sampler as Sampler
