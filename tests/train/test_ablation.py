import numpy as np

from experiments import ablation


def test_taking_out_any_part_changes_what_the_method_does():
    """Parts are patched by name, so one that moves or goes would otherwise be reported as earning nothing."""
    job = ablation.load("small", sampled=False)
    everyone = np.arange(len(job.grid))
    curves = dict(ablation.curves(job, everyone % 7 > 0, everyone))
    whole = curves.pop(ablation.WHOLE)
    assert curves.keys() > ablation.PARTS.keys()
    assert [part for part, curve in curves.items() if np.array_equal(curve.cost_usd, whole.cost_usd)] == []
