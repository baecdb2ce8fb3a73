"""Ways into a fit's parts, for tests."""

import numpy as np

from capwise.study.fit import fit_and_report
from capwise.study.prepare import prepare_job
from capwise.study.rule import fit_on
from capwise.train.parallel import quiet
from tests.tables import PRICES


def job_of(log, prices=PRICES, **options):
    return prepare_job(log, prices, options, quiet)[0]


def report(log, prices=PRICES, **options):
    return fit_and_report(log, prices, options)


def fitted_on(job, trials=None):
    return fit_on(job, np.arange(len(job.grid))[:trials])
