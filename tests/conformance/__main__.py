"""python -m tests.conformance DEVICE ALGORITHM PASS FIELD=VALUE...: runs one reported case.

The algorithm "all" stands for every config that serves the case.
"""

import sys

from .case import Case
from .norms.case import PASSES as NORM_PASSES
from .norms.case import NormCase
from .norms.trial import NormTrial
from .trial import Trial

if len(sys.argv) < 5:
    sys.exit(__doc__)
device, algorithm, *words = sys.argv[1:]
make_trial, make_case = (NormTrial, NormCase) if words[0] in NORM_PASSES else (Trial, Case)
trial = make_trial(make_case.parse(" ".join(words)), device)
trial.fill()
failed = False
for name in trial.algorithms() if algorithm == "all" else [algorithm]:
    complaint = trial.complaint(name)
    print(f"{name}: {complaint or 'passed'}", flush=True)
    failed = failed or bool(complaint)
sys.exit(failed)
