"""Writes reference/darknet.json, with the Darknet reader of OpenCV 4. Version 5 has none.

The networks are the layers of yolov4.cfg and yolov4-tiny.cfg, an eighth as wide. The numbers in
`route` are those files', so they also check the count of the layers between.
"""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
from shaped_weights import darknet_file


class Network:
    def __init__(self, activation):
        self.sections, self.channels, self.convolutions, self.heads = [], [3], [], []
        self.activation = activation

    def add(self, kind, channels, **keys):
        self.sections.append(f"[{kind}]\n" + "".join(f"{k}={x}\n" for k, x in keys.items()))
        self.channels.append(channels)

    def conv(self, width, size, stride=1):
        keys = {"size": size, "stride": stride, "pad": 1, "activation": self.activation}
        self.convolutions.append((width // 8, self.channels[-1], size, True))
        self.add("convolutional", width // 8, batch_normalize=1, filters=width // 8, **keys)

    def chain(self, width, count):
        for number in range(count):
            self.conv(*((2 * width, 3) if number % 2 else (width, 1)))

    def head(self):
        self.heads.append(f"conv_{len(self.sections)}")
        self.convolutions.append((21, self.channels[-1], 1, False))
        self.add("convolutional", 21, filters=21, size=1, stride=1, pad=1, activation="linear")
        self.route(-1)  # In place of the yolo layer, so that the raw outputs can be read.

    def route(self, *layers, **keys):
        channels = sum(self.channels[n if n < 0 else n + 1] for n in layers) // keys.get(
            "groups", 1
        )
        self.add("route", channels, layers=",".join(map(str, layers)), **keys)

    def keep(self, kind, **keys):
        self.add(kind, self.channels[-1], **keys)


def regular():
    net = Network("mish")
    net.conv(32, 3)
    for width, blocks, back in (
        (64, 1, 7),
        (128, 2, 10),
        (256, 8, 28),
        (512, 8, 28),
        (1024, 4, 16),
    ):
        inner = max(width // 2, 64)
        net.conv(width, 3, 2), net.conv(inner, 1), net.route(-2), net.conv(inner, 1)
        for _ in range(blocks):
            net.conv(width // 2, 1), net.conv(inner, 3)
            net.keep("shortcut", **{"from": -3, "activation": "linear"})
        net.conv(inner, 1), net.route(-1, -back), net.conv(width, 1)
    net.activation = "leaky"
    net.chain(512, 3)
    net.keep("maxpool", stride=1, size=5), net.route(-2), net.keep("maxpool", stride=1, size=9)
    net.route(-4), net.keep("maxpool", stride=1, size=13), net.route(-1, -3, -5, -6)
    net.chain(512, 3)
    for width, lateral in ((256, 85), (128, 54)):
        net.conv(width, 1), net.keep("upsample", stride=2), net.route(lateral)
        net.conv(width, 1), net.route(-1, -3), net.chain(width, 5)
    net.conv(256, 3), net.head()
    for width, back in ((256, 16), (512, 37)):
        net.route(-4), net.conv(width, 3, 2), net.route(-1, -back), net.chain(width, 6), net.head()
    return net


def tiny():
    net = Network("leaky")
    net.conv(32, 3, 2), net.conv(64, 3, 2)
    for width in (64, 128, 256):
        net.conv(width, 3), net.route(-1, groups=2, group_id=1)
        net.conv(width // 2, 3), net.conv(width // 2, 3), net.route(-1, -2)
        net.conv(width, 1), net.route(-6, -1), net.keep("maxpool", size=2, stride=2)
    net.conv(512, 3), net.chain(256, 2), net.head()
    net.route(-4), net.conv(128, 1), net.keep("upsample", stride=2), net.route(-1, 23)
    net.conv(256, 3), net.head()
    net.heads.reverse()
    return net


def run(net):
    with tempfile.TemporaryDirectory() as folder:
        cfg, weights = Path(folder, "net.cfg"), Path(folder, "net.weights")
        cfg.write_text("\n".join(["[net]\nheight=64\nwidth=256\nchannels=3\n", *net.sections]))
        weights.write_bytes(darknet_file(net.convolutions))
        model = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    model.setInput(
        np.random.default_rng(0).random((1, 64, 256, 3), np.float32).transpose(0, 3, 1, 2)
    )
    outputs = [x[0, :7, 0].T.astype(float).round(5).tolist() for x in model.forward(net.heads)]
    return {"convolutions": net.convolutions, "first_rows": outputs}


reference = {"source": {"opencv": cv2.__version__}, "regular": run(regular()), "tiny": run(tiny())}
(Path(__file__).parent / "reference/darknet.json").write_text(json.dumps(reference) + "\n")
