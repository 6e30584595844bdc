"""Any row of the league, by its name."""

import time
from contextlib import nullcontext
from dataclasses import replace

import torch

from benchmarks.faint_rivals import PARTS
from benchmarks.league.planted import PLANTED, planted_standing
from benchmarks.league.real import NQ, REAL, real_standing
from benchmarks.league.standing import Options, Standing

ROWS = (*REAL, *PLANTED)


def standing_of(name: str, options: Options) -> Standing:
    torch.set_num_threads(1)
    started, part, data = time.perf_counter(), PARTS[options.without], options.data
    options = replace(options, settings=(*options.settings, *part.settings))
    with part.patched() if part.patched else nullcontext():
        if name in REAL:
            assert data is not None
            standing = real_standing(name, REAL[name], REAL[name].load(data), options)
        else:
            real = NQ.load(data).markets[0].bars if data and NQ.is_in(data) else None
            standing = planted_standing(name, real, options)
    return replace(standing, seconds=time.perf_counter() - started)
