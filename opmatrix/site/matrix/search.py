"""What the search box needs: `query`'s own index of names, and the other words that lead somewhere."""

from __future__ import annotations

from collections.abc import Sequence

from opmatrix.analysis.faults import all_faults
from opmatrix.answers.query.names import name_index
from opmatrix.answers.symptoms import SYMPTOMS
from opmatrix.site.matrix.rows import Row


def search_data(rows: Sequence[Row]) -> dict[str, object]:
    infos = [row.info for row in rows]
    probes = [info.id for info in infos]
    apis = {info.id: info.apis for info in infos}
    return {
        "index": name_index(probes, apis, {info.id: info.ordinary_apis for info in infos}),
        "probes": probes,
        "culprits": [" ".join(row.culprits) for row in rows],
        "symptoms": [(symptom.id, symptom.title, symptom.phrases) for symptom in SYMPTOMS],
        "faults": [(fault.id, fault.title) for fault in all_faults()],
    }
