"""Transcribe spoken digits: 600 recordings to learn from, and the official 300 to test on."""

from common import DATA, run

from tercet.deep import Transcriber, word_error_rate

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
files = sorted((DATA / "sequences" / "spoken_digits").glob("*.wav"))
test = [file for file in files if int(file.stem.split("_")[2]) < 5]
train = [file for file in files if file not in test]


def spoken(files):
    return [WORDS[int(file.name[0])] for file in files]


def report(model):
    found = model.fit(train, spoken(train)).predict(test)
    print(f"Word error rate: {word_error_rate(spoken(test), found, normalize=True):.1%}")


def scratch():
    report(Transcriber(max_iter=40))


def letters():
    report(Transcriber(units="characters", max_iter=60))


def pretrained():
    report(Transcriber(pretrained="openai/whisper-tiny", max_seconds=2, max_iter=2, beam_size=1))


if __name__ == "__main__":
    run(scratch, letters, pretrained)
