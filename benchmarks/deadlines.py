"""Whether more time gives a better model: the mean test loss over seeds, against AutoGluon's."""

import tempfile
from statistics import mean

import tercet
from benchmarks.accuracy import reference_losses, split_tables
from benchmarks.harness import chosen, print_header, print_row

SECONDS, SEEDS = (1, 3, 9), range(3)


def mean_loss(train, test, target, task, seconds):
    models = (tercet.train(train, target, task=task, time=seconds, seed=seed) for seed in SEEDS)
    return mean(tercet.evaluate(model, test).scores[target][0].value for model in models)


def main():
    print_header("Table", *(f"{seconds} s" for seconds in SECONDS))
    with tempfile.TemporaryDirectory() as folder:
        tables = split_tables(folder)
        for name in chosen(["spambase", "phoneme", "california"]):
            peer = reference_losses()["autogluon-bagged", name]
            print_row(name, *(f"{mean_loss(*tables[name], s) / peer:.3f}" for s in SECONDS))


if __name__ == "__main__":
    main()
