"""Translate the captions of Multi30k from English to French."""

from common import lines, run

from tercet.deep import Translator, bleu

english, french = (lines(f"sequences/multi30k/train.{side}.gz") for side in ("en", "fr"))
sources, references = (
    lines(f"sequences/multi30k/test_2016_flickr.{side}") for side in ("en", "fr")
)


def report(model):
    found = model.fit(english, french).predict(sources)
    print(f"BLEU on the 2016 test set: {bleu(references, found):.1f}\n{sources[0]}\n{found[0]}")


def scratch():
    report(Translator(max_iter=2, dropout=0))


def pretrained():
    prefix = "translate English to French: "
    report(Translator(pretrained="google-t5/t5-small", prefix=prefix, max_iter=0, beam_size=1))


if __name__ == "__main__":
    run(scratch, pretrained)
