"""What the paper tests' processes have before they are forked, so that twenty of them start quickly."""

import os

import numpy as np

import evaluation.paper.feeds
import evaluation.paper.past  # noqa: F401
from data.instruments.calendars import PRODUCTS
from data.times import parse_time_ns
from tests.evaluation.made import command

PRODUCTS["ES"].cash_session(np.array([parse_time_ns("2024-12-02")]))


def paper(arguments, environment, lines=os.devnull):
    os.environ.update(environment)
    os.dup2(os.open(lines, os.O_RDONLY), 0)
    command("evaluation.paper", *arguments)
