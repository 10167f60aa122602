import itertools
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from scipy.io import wavfile

import tercet
from tercet.deep import Transcriber, Translator, bleu
from tercet.deep.batches import Ragged
from tercet.deep.beam import beam_search
from tercet.deep.inputs.sounds import spectrograms, waves_in
from tercet.deep.inputs.texts import END, Vocabulary
from tercet.deep.networks.sequences import SequenceTransformer, _OutputLoss
from tercet.deep.networks.speech import likeliest_tokens
from tercet.optimizers import Adam

PHRASES = [
    " ".join(each)
    for n in (1, 2, 3)
    for each in itertools.permutations(["good", "bad", "film", "book"], n)
]
REVERSED = [" ".join(phrase.split()[::-1]) for phrase in PHRASES]
QUICK = Adam(0.01, schedule="one_cycle")


@torch.no_grad()
def test_a_wide_beam_finds_what_brute_force_does():
    torch.manual_seed(0)
    module, sources = (
        SequenceTransformer((9, 4), 32, 1, 0.0).eval(),
        Ragged([[3, 4, 5], [6], [7, 8]]),
    )
    module.output.bias[END] -= 6
    module.output.weight *= 4
    found = beam_search(module.decoding(sources[np.arange(3)]), torch.tensor([3, 2, 3]), 64, 0.0)
    for at, limit in enumerate([3, 2, 3]):

        def log_probability(tokens, at=at, limit=limit):
            decoding = module.decoding(sources[np.array([at])])
            logits = module.output(decoding.states(torch.tensor([[END, *tokens]])))
            chosen = [*tokens, END][:limit]
            return logits[0].log_softmax(dim=1)[range(len(chosen)), chosen].sum()

        every = [
            list(each) for n in range(limit + 1) for each in itertools.product([0, 1, 3], repeat=n)
        ]
        assert found[at] == max(every, key=log_probability)


def test_the_loss_in_chunks_is_the_plain_one():
    parts = [torch.randn(shape, requires_grad=True) for shape in ((150, 3), (20_000, 3), 20_000)]
    labels = torch.randint(20_000, (150,))
    plain = torch.nn.functional.cross_entropy(torch.nn.functional.linear(*parts), labels)
    own, expected = (
        (loss.detach(), *torch.autograd.grad(2 * loss, parts))
        for loss in (_OutputLoss.apply(*parts, labels), plain)
    )
    for pair in zip(own, expected, strict=True):
        assert_allclose(*pair, atol=1e-5)


def test_the_search_over_alignments_finds_what_brute_force_does():
    for shares in np.random.default_rng(0).dirichlet(np.ones(3), (10, 5)):
        totals = Counter()
        for path in itertools.product(range(3), repeat=5):
            tokens = tuple(token for token, _ in itertools.groupby(path) if token)
            totals[tokens] += shares[range(5), path].prod()
        assert tuple(likeliest_tokens(np.log(shares), 100)) == totals.most_common(1)[0][0]


@pytest.mark.parametrize("units", ["characters", "words", "subwords"])
def test_tokens_give_the_text_back(units):
    texts = ["L'été, déjà!", "a </s> b", "你好 世界"] * 2
    vocabulary = Vocabulary.learn(texts, units)
    if units != "words":
        assert vocabulary.decode(vocabulary.encode(texts)) == texts
    assert vocabulary.decode(vocabulary.encode(texts[:1])) == texts[:1]


def test_a_translator_learns_is_saved_and_is_handed_on(copies):
    model = Translator(width=32, depth=1, dropout=0, max_iter=90, optimizer=QUICK).fit(
        PHRASES, REVERSED
    )
    found = model.predict(PHRASES)
    assert np.mean(np.array(found) == REVERSED) > 0.9
    assert [model.predict([phrase])[0] for phrase in PHRASES[::9]] == found[::9]
    for copy in (*copies(model), Translator(pretrained=model, max_iter=0).fit(["bad"], ["bad"])):
        assert copy.predict(PHRASES) == found
    assert len(model.predict(["", "unheard of"])) == 2
    with pytest.raises(tercet.DataError, match="but y has"):
        model.fit(PHRASES, REVERSED[1:])


def test_a_pretrained_translator_decodes_as_its_own_library_does(tiny_t5, copies):
    settings = {"pretrained": tiny_t5, "prefix": "the ", "optimizer": QUICK, "batch_size": 40}
    model = Translator(max_iter=40, **settings).fit(PHRASES, PHRASES)
    assert model.loss_curve_[-1] < model.loss_curve_[0] / 2
    loaded = copies(model)[0]
    assert loaded.predict(PHRASES) == model.predict(PHRASES)
    peer = transformers.T5ForConditionalGeneration.from_pretrained(tiny_t5)
    peer.load_state_dict(loaded.module_.model.state_dict())
    sources = loaded.layout_.read(PHRASES, True)[np.arange(len(PHRASES))]
    for beams in (1, 3):
        expected = peer.generate(
            sources.values,
            attention_mask=sources.is_real,
            max_new_tokens=20,
            num_beams=beams,
            length_penalty=float(beams == 1),
        )
        found = loaded.set_params(beam_size=beams, length_penalty=0).predict(PHRASES)
        assert found == loaded.layout_.target.decode(expected.tolist())


def test_bleu_is_100_for_the_references_themselves():
    assert bleu(["the cat sat on the mat"], ["the cat sat on the mat"]) == pytest.approx(100)
    assert bleu(["the cat sat on the mat"], ["the cat sat on a mat"]) == pytest.approx(
        53.73, abs=0.01
    )


def tones(words, rate=8000):
    time = np.arange(rate // 8) / rate
    beeps = [np.sin(2 * np.pi * (400 if word == "low" else 2000) * time) for word in words.split()]
    return np.concatenate([np.pad(beep * np.hanning(len(beep)), rate // 50) for beep in beeps]) / 2


TRANSCRIPTS = [
    " ".join(each) for n in (1, 2, 3) for each in itertools.product(["low", "high"], repeat=n)
]
SOUNDS = [tones(words) for words in TRANSCRIPTS]


def test_a_transcriber_learns_without_alignments(copies):
    model = Transcriber(
        sample_rate=8000, width=32, depth=2, units="words", max_iter=80, optimizer=QUICK
    )
    model.fit(SOUNDS, TRANSCRIPTS)
    for each in (model, *copies(model)):
        assert each.score(SOUNDS, TRANSCRIPTS) > 0.9
    assert model.predict([(tones("high low low high", 44_100) / 9, 44_100)]) == [
        "high low low high"
    ]
    with pytest.raises(tercet.DataError, match="too short"):
        model.fit([np.ones(80)], ["low high low"])


def test_wav_files_of_every_kind_sound_the_same(tmp_path):
    wave = tones("low high")
    wavfile.write(tmp_path / "a.wav", 8000, wave.astype(np.float32))
    wavfile.write(
        tmp_path / "b.wav", 8000, (np.column_stack([wave, wave]) * 2**15).astype(np.int16)
    )
    wavfile.write(tmp_path / "c.WAV", 8000, np.rint(wave * 128 + 128).astype(np.uint8))
    for found in waves_in(tmp_path, None):
        assert_allclose(found.samples, wave, atol=0.005)
    assert np.isfinite(spectrograms(waves_in([np.zeros(1)], 8000), 8000)[0]).all()
    (tmp_path / "d.wav").write_text("no sound")
    with pytest.raises(tercet.DataError, match=r"d\.wav"):
        waves_in(tmp_path, None)
    with pytest.raises(tercet.DataError, match="sample_rate"):
        waves_in([wave], None)


def test_whisper_is_tuned_in_a_shorter_window(tiny_whisper, copies):
    model = Transcriber(pretrained=tiny_whisper, sample_rate=8000, max_iter=40, optimizer=QUICK)
    model.fit(SOUNDS[:2], TRANSCRIPTS[:2])
    for each in (model, *copies(model)):
        assert each.predict(SOUNDS[:2]) == TRANSCRIPTS[:2]
    with pytest.raises(tercet.DataError, match="hears 1 s"):
        model.predict([np.ones(12_000)])
    assert model.set_params(max_iter=0).fit(SOUNDS[:2], TRANSCRIPTS[:2]).layout_.seconds == 2
    with pytest.raises(tercet.ParameterError, match="no language"):
        model.set_params(language="English").fit(SOUNDS, TRANSCRIPTS)
