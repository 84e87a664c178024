"""Measure django-runqueue beside its peers, on throw-away servers. Linux only.

make bench                                      the comparison, in three interleaved rounds
make bench ARGS="drain --stores redis --rounds 1"
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT))  # for the servers in tests/support

import report  # noqa: E402
from contenders import CONTENDERS  # noqa: E402
from measures import Result, bad_days, peers, sharing  # noqa: E402
from stores import STORES, Stores  # noqa: E402
from trial import HERE, Rig, TrialFailed  # noqa: E402

COMPARISON = [peers.dispatch, peers.drain, peers.pickup]
OTHERS = [
    peers.work,
    sharing.tenants,
    sharing.workers,
    sharing.mixed,
    sharing.idle,
    bad_days.backlog,
    bad_days.flow,
]
MEASURES = {measure.__name__: measure for measure in [*COMPARISON, *OTHERS]}


def install_peers(folder: Path) -> None:
    wanted, installed = HERE / "peers.txt", folder / "peers.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        if sys.version_info < (3, 12):
            sys.exit("The peers need Python 3.12: make bench PYTHON=python3.12 VENV=.venv-312")
        print(f"Installing the peers into {folder}.", flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        installed.write_text(wanted.read_text())


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"any of: {', '.join(MEASURES)}")
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--queues", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="append each result to this file, as a line of JSON")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="the peers' environment")
    options = parser.parse_args()
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"There is no measure {unknown[0]!r}. Choose from: {', '.join(MEASURES)}.")
    return options


def main() -> None:
    options = read_options()
    targets = [
        (s, queue) for s in options.stores for queue in options.queues if s in CONTENDERS[queue].stores
    ]
    if any(CONTENDERS[queue].is_peer for _, queue in targets):
        install_peers(options.peers)
    results: list[Result] = []
    failures = 0
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="jobs-bench-")))
        rig = Rig(Stores(folder, cleanup), options.peers.absolute() / "bin/python")
        for measure in ([MEASURES[name] for name in options.measures] or COMPARISON) * options.rounds:
            try:
                for result in measure(rig, targets):
                    results.append(result)
                    print(*result[:-1], report.number(result.value), sep=" | ", flush=True)
                    if options.out:
                        with options.out.open("a") as file:
                            print(json.dumps(result._asdict()), file=file)
            except TrialFailed as failure:
                failures += 1
                print(f"{measure.__name__} stopped at {failure}", file=sys.stderr)
    print(report.tables(results))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
