import numpy as np
import pytest
from sklearn import ensemble
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import tercet


def test_a_stack_of_pipelines_takes_a_list_of_texts():
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(["good", "bad", "film", "plot"], 5)) for _ in range(60)]
    y = [text.count("good") > text.count("bad") for text in texts]
    members = [("words", make_pipeline(CountVectorizer(), tercet.LogisticRegression()))]
    ours, theirs = (
        kind(members, tercet.LogisticRegression()).fit(texts, y)
        for kind in (tercet.StackingClassifier, ensemble.StackingClassifier)
    )
    np.testing.assert_allclose(ours.predict_proba(texts), theirs.predict_proba(texts), atol=1e-6)
    with pytest.raises(tercet.DataError, match="list of texts"):
        ours.predict([[1.0]])
