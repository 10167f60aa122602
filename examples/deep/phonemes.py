"""Learn to pronounce English words from CMUdict: letters to its 39 phonemes, without stress."""

import re

import numpy as np
from common import lines, run

from tercet.deep import Translator, word_error_rate

# One pronunciation of each word, so that no test word is also a training word.
entries = [
    line.partition(" #")[0].split(" ", 1) for line in lines("sequences/cmudict/cmudict.dict.gz")
]
entries = [(word, re.sub(r"\d", "", sounds)) for word, sounds in entries if "(" not in word]
words, sounds = np.random.default_rng(0).permutation(entries).T


def report(model, words, sounds):
    found = model.predict(words)
    print(f"Phoneme error rate on {len(words):,} new words: {word_error_rate(sounds, found):.1%}")
    print(f"Words with any error: {np.mean(sounds != found):.1%}")


def scratch():
    report(
        Translator(max_iter=1, batch_size=128, dropout=0).fit(words[3000:], sounds[3000:]),
        words[:3000],
        sounds[:3000],
    )


def pretrained():
    spelled = [" ".join(word) for word in words[:9400]]
    model = Translator(pretrained="google-t5/t5-small", max_iter=1, beam_size=1)
    report(model.fit(spelled[3000:], sounds[3000:9400]), spelled[:300], sounds[:300])


if __name__ == "__main__":
    run(scratch, pretrained)
