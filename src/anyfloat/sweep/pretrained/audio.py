"""Sounds as a model's inputs."""

from __future__ import annotations

import wave
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from anyfloat.errors import ArgumentError, FileFormatError
from anyfloat.sweep.pretrained.examples import Examples, counted_noun, spread
from anyfloat.sweep.pretrained.images import files_in
from anyfloat.sweep.pretrained.loading import Pretrained, explaining
from anyfloat.sweep.pretrained.noise import pink_noise

Samples = NDArray[np.float32]

_MOST_CLIPS = 8
#: A clip has at most this many seconds, unless the model has a window of its own.
_SECONDS = 10
_SYNTHETIC_CLIPS = 4
_SYNTHETIC_SECONDS = 4
#: A model that has no feature extractor is taken to read samples at this rate.
_RATE = 16000
#: A clip's padding is known to this share of its length.
_STEPS = 1000
_NOTE = "SYNTHETIC: the audio is 1/f noise, and speech may give other errors; pass a .wav file with --inputs"


def audio_examples(pretrained: Pretrained, path: Path | None) -> Examples:
    """Give clips of a .wav file or a folder of them, or synthetic ones, through the feature extractor."""
    extractor = pretrained.feature_extractor
    rate = getattr(extractor, "sampling_rate", _RATE)
    seconds = getattr(extractor, "chunk_length", None) or _SECONDS
    clips = _synthetic(rate, seconds) if path is None else _clips(path, rate, seconds)
    lengths = torch.tensor([len(each) for each in clips])
    longest = int(lengths.max())
    padded = np.stack([np.pad(each, (0, longest - len(each))) for each in clips])
    if extractor is not None:
        with explaining(f"the feature extractor of {pretrained.name} fails", "pass tensors with --inputs"):
            features = extractor(list(padded), sampling_rate=rate, return_tensors="pt")
        tensors = {name: x for name, x in features.items() if name in pretrained.arguments}
    else:
        tensors = _unprocessed(pretrained, padded, is_synthetic=path is None)
    counted = torch.arange(_STEPS) * longest < lengths[:, None] * _STEPS
    sound = "SYNTHETIC audio" if path is None else path.name
    description = f"{counted_noun(len(clips), 'clip')} ({int(lengths.sum()) / rate:.1f} s) of {sound}"
    examples = Examples(tensors, counted, 1, description)
    return examples.as_synthetic(_NOTE) if path is None else examples


def _unprocessed(pretrained: Pretrained, clips: Samples, *, is_synthetic: bool) -> dict[str, torch.Tensor]:
    config = pretrained.config
    if "input_values" in pretrained.arguments:
        return {"input_values": torch.from_numpy(clips)}
    if is_synthetic and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        shape = (config.num_mel_bins, 2 * config.max_source_positions)
        return {"input_features": torch.from_numpy(pink_noise(len(clips), shape))}
    raise ArgumentError(
        f"sweep: audio needs a feature extractor, and {pretrained.name} has no preprocessor_config.json; "
        "save one there, or pass tensors with --inputs"
    )


def _synthetic(rate: int, seconds: float) -> list[Samples]:
    """The loudness rises and falls four times a second, as syllables do."""
    length = int(rate * min(seconds, _SYNTHETIC_SECONDS))
    loudness = 0.1 * np.sin(4 * np.pi * np.arange(length, dtype=np.float32) / rate) ** 2
    return list(pink_noise(_SYNTHETIC_CLIPS, (length,)) * loudness)


def _clips(path: Path, rate: int, seconds: float) -> list[Samples]:
    """Cut the beginning of each file into equal parts."""
    files = spread(files_in(path, (".wav",), "sound"), _MOST_CLIPS)
    length = int(rate * seconds)
    most = _MOST_CLIPS // len(files)
    sounds = [read_wav(each, rate, most * seconds)[: most * length] for each in files]
    return [clip for sound in sounds for clip in np.array_split(sound, -(-len(sound) // length))]


def read_wav(path: Path, rate: int, most_seconds: float) -> Samples:
    """Give the mean of the channels at some rate, between -1 and 1."""
    remedy = "save it as a WAV file of 16-bit PCM"
    with explaining(f"cannot read {path}", remedy, FileFormatError), wave.open(str(path)) as file:
        width = file.getsampwidth()
        channels = file.getnchannels()
        data = file.readframes(int(most_seconds * file.getframerate()))
        frames = len(data) // (width * channels)
        length = round(frames * rate / file.getframerate())
        words = np.zeros((frames * channels, 4), np.uint8)
        words[:, 4 - width :] = np.frombuffer(data, np.uint8, len(words) * width).reshape(-1, width)
    if length < rate // 10:
        raise ArgumentError(f"sweep: {path} has less than 0.1 s of sound; give a longer recording")
    if width == 1:  # only these are unsigned
        words[:, 3] ^= 0x80
    samples = words.view("<i4").reshape(frames, channels).mean(axis=1) / 2**31
    if length != frames:
        samples = np.fft.irfft(np.fft.rfft(samples), length) * (length / frames)
    result: Samples = samples.astype(np.float32)
    return result
