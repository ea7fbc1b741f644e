"""The whole `kgbf2 ingest` command against rdflib's and pronto's parse alone.

    python benchmarks/ingest_ontologies.py DATA

A peer is timed in a fresh process from after its imports. kgbf2 is timed from before Python starts until
the graph is on disk. Each figure is the best of `--repeats` runs.
"""

import argparse
import gzip
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEER = """
import sys, time, {0}
start = time.perf_counter()
{0}.{1}(sys.argv[1])
print(time.perf_counter() - start)
"""
TRIPLES = 500_000


def write_rdf(path: Path) -> None:
    """Each term has a label, a definition, a parent and two other links."""
    rng, terms = random.Random(0), TRIPLES // 5
    words = ["".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(3, 10))) for _ in range(5000)]
    rdfs, namespace = "http://www.w3.org/2000/01/rdf-schema#", "http://example.org/ontology/"
    with path.open("w", encoding="utf-8") as file:
        for term in range(1, terms + 1):
            statements = [
                f'<{rdfs}label> "{" ".join(rng.choices(words, k=3))}"@en',
                f'<{rdfs}comment> "{" ".join(rng.choices(words, k=12))}"@en',
                f"<{rdfs}subClassOf> <{namespace}T{rng.randrange(term)}>",
                *(
                    f"<{namespace}r{kind}> <{namespace}T{rng.randrange(terms)}>"
                    for kind in rng.sample(range(20), 2)
                ),
            ]
            if path.suffix == ".nt":
                file.writelines(f"<{namespace}T{term}> {statement} .\n" for statement in statements)
            else:
                file.write(f"<{namespace}T{term}> " + " ;\n    ".join(statements) + " .\n")


def time_peer(package: str, call: str, path: Path) -> float:
    command = [sys.executable, "-c", PEER.format(package, call), str(path)]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def time_kgbf2(path: Path) -> float:
    with tempfile.TemporaryDirectory() as workspace:
        command = [sys.executable, "-m", "kgbf2", "--workspace", workspace, "ingest", str(path)]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        ntriples, turtle, hpo = (
            Path(temporary_directory, name) for name in ("generated.nt", "generated.ttl", "hp.obo")
        )
        write_rdf(ntriples)
        write_rdf(turtle)
        hpo.write_bytes(
            gzip.decompress((arguments.data / "ontologies/hpo/hp-2025-01-16.obo.gz").read_bytes())
        )
        for name, path, package, call in (
            (f"N-Triples, {TRIPLES:,} triples", ntriples, "rdflib", "Graph().parse"),
            (f"Turtle, {TRIPLES:,} triples", turtle, "rdflib", "Graph().parse"),
            ("HPO 2025-01-16", hpo, "pronto", "Ontology"),
        ):
            runs = [(time_kgbf2(path), time_peer(package, call, path)) for _ in range(arguments.repeats)]
            kgbf2_seconds, peer = map(min, zip(*runs, strict=True))
            print(
                f"{name}: kgbf2 {kgbf2_seconds:.2f} s, {package} {peer:.2f} s, "
                f"{peer / kgbf2_seconds:.1f} times as fast"
            )


if __name__ == "__main__":
    main()
