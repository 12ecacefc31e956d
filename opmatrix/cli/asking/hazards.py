"""Prints what is known to be wrong with one release of the plugin."""

import textwrap

from opmatrix.analysis.faults import faults_on
from opmatrix.analysis.known_issues import wrong_result_issues


def print_hazards(metal: str) -> None:
    faults = faults_on(metal)
    common = [fault for fault in faults if fault.ordinary]
    print(f"tensorflow-metal {metal} has {len(faults)} known faults, found by emulating Apple's code.")
    for severity, heading in (("silent", "give wrong values without any error"), ("error", "stop")):
        if titles := [fault.title for fault in common if fault.severity == severity]:
            print(f"These make common layers and functions {heading}:")
            print(*(_bullet(title) for title in titles), sep="\n")
    print("`opmatrix check` tells whether your program meets any of them.")
    if reports := wrong_result_issues(metal):
        print("People have also reported wrong results on their Macs:")
    for issue in reports:
        print(_bullet(f"{issue.symptom} (seen on {issue.seen_on})"), *issue.urls[:1], sep="\n    ")


def _bullet(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  - ", subsequent_indent="    ")
