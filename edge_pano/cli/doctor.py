"""`edge-pano doctor`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Exit, Option


def doctor(
    test: Annotated[bool, Option("--test", help="Also adapt, export and run here, and write a report.")] = False,
) -> None:
    """Check this machine's GPU software, and say how to fix what is wrong."""
    from edge_pano.common.extras import require_extra
    from edge_pano.doctor.checks import examine

    if test:
        require_extra("adapt", "doctor --test")
    findings = []
    for finding in examine():
        print(finding, flush=True)  # one by one: if a library crashes the process, it is the next row's
        findings.append(finding)
    healthy = not any(finding.fix for finding in findings)
    if test:
        from edge_pano.doctor.trial import report, run_trial
        from edge_pano.storage.files import unused_name, write_atomically

        trial = run_trial()
        print(f"\n{trial.verdict}")
        path = unused_name(Path(time.strftime("edge-pano-report-%Y%m%d-%H%M%S.txt")))
        write_atomically(path, report(findings, trial))
        print(f"The report, to attach to a bug: {path}")
        healthy = healthy and trial.passed
    raise Exit(0 if healthy else 1)
