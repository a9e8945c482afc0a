"""A tiny video model, and video files for it."""

from fractions import Fraction

import numpy as np

TINY_VIDEO = (
    *("quick_video", "task.backbone.blocks=[1]", "task.backbone.width=4", "task.image.size=8"),
    *("task.backbone.self_gating=[true]", "task.backbone.stem_temporal_kernel=1"),
    *("task.backbone.block=bottleneck", "task.backbone.stem_pool=none"),
    *("task.clip={frames: 3, stride: 2}", "task.views={clips: 2, frames: 4}"),
    *("train.steps=12", "train.batch_size=4", "schedule.learning_rate=0.03"),
    *("log.every=1", "eval.every=null", "eval.max_examples=64", "checkpoint.every=null"),
)


def numbered(count, size=(32, 48)):
    """Frames whose brightness tells their number."""
    return [np.full((*size, 3), 4 * (n % 64), np.uint8) for n in range(count)]


def numbers_of(frames):
    return [round(float(frame.mean()) / 4) for frame in frames]


def write_video(path, frames, codec="libx264", times=None, turn=None, pixels="yuv420p", **options):
    """At 29.97 frames a second, or at `times` in milliseconds. A keyframe every ten or fewer."""
    import av  # Only the tests of files need it.

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        quality = {"qmin": "1", "qmax": "2"} | ({"crf": "2"} if "vpx" in codec else {})
        stream = container.add_stream(codec, Fraction(30_000, 1001), options=quality)
        stream.height, stream.width, _ = frames[0].shape
        stream.pix_fmt, stream.gop_size = pixels, 10
        stream.codec_context.max_b_frames = 2 * (codec in ("libx264", "mpeg4", "mpeg2video"))
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(*turn)
        for number, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
