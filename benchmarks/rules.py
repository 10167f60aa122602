"""Rule sets against wittgenstein's RIPPER, logic programs, and feature selection."""

import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.harness import DATA

# File, target, columns to drop, and how to read it.
TABLES = {
    "spambase": ("spambase.csv", "57", [], {"header": None}),
    "phoneme": ("phoneme.csv", "5", [], {"header": None}),
    "telco": ("telco_churn.csv", "Churn", ["customerID"], {"na_values": " "}),
    "mammography": ("mammography.csv", "6", [], {"header": None}),
    "credit": ("credit_default.csv.gz", "default", [], {}),
    "adult": ("adult.csv.gz", "income", [], {"skipinitialspace": True}),
    "amazon": ("amazon_employee_access.csv.gz", "ACTION", [], {"dtype": str}),
    "bank": ("bank_marketing.csv.gz", "y", [], {"sep": ";"}),
    "electricity": ("electricity.csv.gz", "class", [], {}),
    "skin": ("skin_segmentation.csv.gz", "skin", [], {}),
}


def split_table(name, seed=0):
    """Return three quarters to learn from and one to test on. The rarer class is True."""
    file, target, dropped, options = TABLES[name]
    X = pd.read_csv(DATA / "tabular" / file, **options).rename(columns=str).drop(columns=dropped)
    labels = X.pop(target)
    y = (labels == labels.value_counts().idxmin()).to_numpy()
    return train_test_split(X, y, random_state=seed, stratify=y)
