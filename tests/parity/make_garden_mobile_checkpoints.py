"""Writes the mobile and dilated backbones' files of reference/garden_checkpoints.

Between them, they have every kind of block. See garden_writer.py for its environment.
"""

from garden_writer import write_case


def classifier(kind, size=64, **settings):
    backbone = {"type": kind, kind: settings}
    model = {"num_classes": 4, "input_size": [size, size, 3], "backbone": backbone}
    return {"task": {"model": model, "train_data": {"global_batch_size": 2}}}


def narrow(kind, name):
    return classifier(kind, model_id=name, filter_size_scale=0.2)


CASES = {
    "mobilenet_v1": narrow("mobilenet", "MobileNetV1"),
    "mobilenet_v3": narrow("mobilenet", "MobileNetV3Small"),
    "mobilenet_v4_hybrid": narrow("mobilenet", "MobileNetV4HybridMedium"),
    "mobiledet": narrow("mobiledet", "MobileDetDSP"),
    "efficientnet": classifier("efficientnet", se_ratio=0.25),
    "spinenet_mobile": classifier("spinenet_mobile", 128, model_id="49XS"),
    "dilated_resnet": classifier("dilated_resnet", stem_type="v1", multigrid=[1, 2, 1]),
}

for name, changes in CASES.items():
    write_case(name, "mobilenet_imagenet", changes)
