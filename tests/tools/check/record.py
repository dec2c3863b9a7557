"""Records the fault programs' driver calls on a GPU: record.py FOLDER"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from fault_programs import IN_PYTORCH, SEEN_BY_CHECK
from sim_support import program, watched


def record(name, case, *command):
    for twin in ([], ["fixed"]):
        path = Path(sys.argv[1], "-".join([name, case, *twin]) + ".jsonl").absolute()
        path.unlink(missing_ok=True)
        watched("check", *command, case, *twin, env={"DRAFTGRAPH_CHECK_RECORDING": str(path)})


if __name__ == "__main__":
    pytorch = sys.executable, Path(__file__).with_name("pytorch_faults.py")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda fault: record("pytorch", fault[0], *pytorch), IN_PYTORCH))
    # One at a time, since one of them fills the card.
    for name, case, *_ in SEEN_BY_CHECK:
        record(name, case, program(name))
