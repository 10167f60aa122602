"""Train a model on synthetic rows of the adult census table, and test it on real ones."""

from common import DATA, run

import tercet


def report(method):
    found = tercet.generate(DATA / "tabular" / "adult.csv.gz", method=method, target="income")
    scores, fidelity = found.usefulness.scores, found.fidelity
    print(f"{method}: AUC {scores.synthetic:.3f} from synthetic rows, {scores.real:.3f} from real")
    print(f"  AUC of telling them from real rows: {fidelity.detection_auc:.3f}")
    print(f"  Exact copies: {found.closeness.copied_share.synthetic:.3%}")


def network():
    report("network")


def mixture():
    report("mixture")


def vae():
    report("vae")


def gan():
    report("gan")


if __name__ == "__main__":
    run(network, mixture, vae, gan)
