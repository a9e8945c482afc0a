"""TensorFlow's side: Model Garden's own tasks and train steps, and tf.data."""

import glob
import os
import tempfile

import numpy as np
import tensorflow as tf

EXPERIMENTS = {
    "resnet50_garden": "resnet_imagenet",
    "darknet53": "darknet_classification",
    "retinanet": "retinanet_resnetfpn_coco",
    "maskrcnn": "maskrcnn_resnetfpn_coco",
    "resnet3d": "video_classification_kinetics600",
}


def step(turns, model, batch, side, frames=None):
    import official.projects.yolo.common.registry_imports
    import official.vision.registry_imports  # noqa: F401
    from official.core import exp_factory, task_factory

    config = exp_factory.get_exp_config(EXPERIMENTS[model])
    data = config.task.train_data
    data.global_batch_size, data.dtype = batch, "float32"
    if frames:
        data.feature_shape = config.task.validation_data.feature_shape = (frames, side, side, 3)
    else:
        config.task.model.input_size = [side, side, 3]
    if model == "darknet53":
        backbone = {"type": "darknet", "darknet": {"model_id": "darknet53"}}
        changes = {"backbone": backbone, "norm_activation": {"activation": "mish"}}
        config.task.override(
            {"model": changes | {"num_classes": 1001}, "losses": {"l2_weight_decay": 5e-4}}
        )
    task = task_factory.get_task(config.task)
    net, metrics = task.build_model(), task.build_metrics(training=True)
    rates = {
        "warmup": {"type": None},
        "learning_rate": {"type": "constant", "constant": {"learning_rate": 1e-4}},
    }
    config.trainer.optimizer_config.override(
        rates | {"optimizer": {"type": "sgd", "sgd": {"momentum": 0.9}}}
    )
    optimizer = task.create_optimizer(config.trainer.optimizer_config)
    if "rcnn" in model or "retina" in model:
        inputs = _detection_batch(task, data, side)
    else:
        pixels = tf.random.uniform((batch, *[frames] * bool(frames), side, side, 3))
        inputs = (
            ({"image": pixels}, tf.one_hot([1] * batch, 600))
            if frames
            else (pixels, tf.ones(batch, tf.int32))
        )
    train = tf.function(lambda inputs: task.train_step(inputs, net, optimizer, metrics)["loss"])
    train(inputs)
    parameters = sum(x.shape.num_elements() for x in net.trainable_variables)
    turns.take(lambda: train(inputs).numpy(), parameters=parameters)


def _detection_batch(task, data, side):
    from official.vision.dataloaders import tfexample_utils

    with tempfile.TemporaryDirectory() as folder:
        data.input_path, data.shuffle_buffer_size = os.path.join(folder, "records"), 1
        example = tfexample_utils.create_detection_test_example(side, side, 3, 8)
        tfexample_utils.dump_to_tfrecord(data.input_path, [example] * 8)
        return next(iter(task.build_inputs(data)))


def jpeg(turns, batch, side):
    def example(file):
        content = tf.io.read_file(file)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(content),
            np.zeros((1, 0, 4), np.float32),
            area_range=(0.08, 1.0),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.image.decode_and_crop_jpeg(content, tf.concat([corner[:2], size[:2]], 0), 3)
        return tf.image.random_flip_left_right(tf.image.resize(crop, (side, side)))

    files = glob.glob(os.path.join(os.environ["BENCH_JPEGS"], "*", "*"))
    photos = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    batches = photos.map(example, tf.data.AUTOTUNE).batch(batch).prefetch(tf.data.AUTOTUNE)
    turns.take(lambda: sum(1 for _ in batches))
