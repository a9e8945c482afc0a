"""AutoAugment's published policies (Cubuk et al., 2019), and the variants that Model Garden has.

Each line is a sub-policy: its operations in order, each with its probability and its magnitude.
"""

_POLICIES = {
    "v0": """
        equalize 0.8 1, shear_y 0.8 4
        color 0.4 9, equalize 0.6 3
        color 0.4 1, rotate 0.6 8
        solarize 0.8 3, equalize 0.4 7
        solarize 0.4 2, solarize 0.6 2
        color 0.2 0, equalize 0.8 8
        equalize 0.4 8, solarize_add 0.8 3
        shear_x 0.2 9, rotate 0.6 8
        color 0.6 1, equalize 1 2
        invert 0.4 9, rotate 0.6 0
        equalize 1 9, shear_y 0.6 3
        color 0.4 7, equalize 0.6 0
        posterize 0.4 6, auto_contrast 0.4 7
        solarize 0.6 8, color 0.6 9
        solarize 0.2 4, rotate 0.8 9
        rotate 1 7, translate_y 0.8 9
        shear_x 0 0, solarize 0.8 4
        shear_y 0.8 0, color 0.6 4
        color 1 0, rotate 0.6 2
        equalize 0.8 4, equalize 0 8
        equalize 1 4, auto_contrast 0.6 2
        shear_y 0.4 7, solarize_add 0.6 7
        posterize 0.8 2, solarize 0.6 10
        solarize 0.6 8, equalize 0.6 1
        color 0.8 6, rotate 0.4 5
    """,
    "simple": """
        color 0.4 9, equalize 0.6 3
        solarize 0.8 3, equalize 0.4 7
        solarize 0.4 2, solarize 0.6 2
        color 0.2 0, equalize 0.8 8
        equalize 0.4 8, solarize_add 0.8 3
        color 0.6 1, equalize 1 2
        color 0.4 7, equalize 0.6 0
        posterize 0.4 6, auto_contrast 0.4 7
        solarize 0.6 8, color 0.6 9
        equalize 0.8 4, equalize 0 8
        equalize 1 4, auto_contrast 0.6 2
        posterize 0.8 2, solarize 0.6 10
        solarize 0.6 8, equalize 0.6 1
    """,
    "reduced_imagenet": """
        posterize 0.4 8, rotate 0.6 9
        solarize 0.6 5, auto_contrast 0.6 5
        equalize 0.8 8, equalize 0.6 3
        posterize 0.6 7, posterize 0.6 6
        equalize 0.4 7, solarize 0.2 4
        equalize 0.4 4, rotate 0.8 8
        solarize 0.6 3, equalize 0.6 7
        posterize 0.8 5, equalize 1 2
        rotate 0.2 3, solarize 0.6 8
        equalize 0.6 8, posterize 0.4 6
        rotate 0.8 8, color 0.4 0
        rotate 0.4 9, equalize 0.6 2
        equalize 0 7, equalize 0.8 8
        invert 0.6 4, equalize 1 8
        color 0.6 4, contrast 1 8
        rotate 0.8 8, color 1 2
        color 0.8 8, solarize 0.8 7
        sharpness 0.4 7, invert 0.6 8
        shear_x 0.6 5, equalize 1 9
        color 0.4 0, equalize 0.6 3
        equalize 0.4 7, solarize 0.2 4
        solarize 0.6 5, auto_contrast 0.6 5
        invert 0.6 4, equalize 1 8
        color 0.6 4, contrast 1 8
        equalize 0.8 8, equalize 0.6 3
    """,
    "reduced_cifar10": """
        invert 0.1 7, contrast 0.2 6
        rotate 0.7 2, translate_x 0.3 9
        sharpness 0.8 1, sharpness 0.9 3
        shear_y 0.5 8, translate_y 0.7 9
        auto_contrast 0.5 8, equalize 0.9 2
        shear_y 0.2 7, posterize 0.3 7
        color 0.4 3, brightness 0.6 7
        sharpness 0.3 9, brightness 0.7 9
        equalize 0.6 5, equalize 0.5 1
        contrast 0.6 7, sharpness 0.6 5
        color 0.7 7, translate_x 0.5 8
        equalize 0.3 7, auto_contrast 0.4 8
        translate_y 0.4 3, sharpness 0.2 6
        brightness 0.9 6, color 0.2 8
        solarize 0.5 2, invert 0 3
        equalize 0.2 0, auto_contrast 0.6 0
        equalize 0.2 8, equalize 0.6 4
        color 0.9 9, equalize 0.6 6
        auto_contrast 0.8 4, solarize 0.2 8
        brightness 0.1 3, color 0.7 0
        solarize 0.4 5, auto_contrast 0.9 3
        translate_y 0.9 9, translate_y 0.7 9
        auto_contrast 0.9 2, solarize 0.8 3
        equalize 0.8 8, invert 0.1 3
        translate_y 0.7 9, auto_contrast 0.9 1
    """,
    "svhn": """
        shear_x 0.9 4, invert 0.2 3
        shear_y 0.9 8, invert 0.7 5
        equalize 0.6 5, solarize 0.6 6
        invert 0.9 3, equalize 0.6 3
        equalize 0.6 1, rotate 0.9 3
        shear_x 0.9 4, auto_contrast 0.8 3
        shear_y 0.9 8, invert 0.4 5
        shear_y 0.9 5, solarize 0.2 6
        invert 0.9 6, auto_contrast 0.8 1
        equalize 0.6 3, rotate 0.9 3
        shear_x 0.9 4, solarize 0.3 3
        shear_y 0.8 8, invert 0.7 4
        equalize 0.9 5, translate_y 0.6 6
        invert 0.9 4, equalize 0.6 7
        contrast 0.3 3, rotate 0.8 4
        invert 0.8 5, translate_y 0 2
        shear_y 0.7 6, solarize 0.4 8
        invert 0.6 4, rotate 0.8 4
        shear_y 0.3 7, translate_x 0.9 3
        shear_x 0.1 6, invert 0.6 5
        solarize 0.7 2, translate_y 0.6 7
        shear_y 0.8 4, invert 0.8 8
        shear_x 0.7 9, translate_y 0.8 3
        shear_y 0.8 5, auto_contrast 0.7 3
        shear_x 0.7 2, invert 0.1 5
    """,
    "panoptic_deeplab": """
        sharpness 0.4 1.4, brightness 0.2 2
        equalize 0 1.8, contrast 0.2 2
        sharpness 0.2 1.8, color 0.2 1.8
        solarize 0.2 1.4, equalize 0.6 1.8
        sharpness 0.2 0.2, equalize 0.2 1.4
    """,
    "vit": """
        sharpness 0.4 1.4, brightness 0.2 2, cutout 0.8 8
        equalize 0 1.8, contrast 0.2 2, cutout 0.8 8
        sharpness 0.2 1.8, color 0.2 1.8, cutout 0.8 8
        solarize 0.2 1.4, equalize 0.6 1.8, cutout 0.8 8
        sharpness 0.2 0.2, equalize 0.2 1.4, cutout 0.8 8
        sharpness 0.4 7, invert 0.6 8, cutout 0.8 8
        invert 0.6 4, equalize 1 8, cutout 0.8 8
        posterize 0.6 7, posterize 0.6 6, cutout 0.8 8
        solarize 0.6 5, auto_contrast 0.6 5, cutout 0.8 8
    """,
    "detection_v0": """
        translate_x 0.6 4, equalize 0.8 10
        shift_objects 0.2 2, cutout 0.8 8
        sharpness 0 8, shear_x 0.4 0
        shear_y 1 2, shift_objects 0.6 6
        rotate 0.6 10, color 1 6
    """,
}


def _parse(line: str) -> list[tuple[str, float, float]]:
    steps = map(str.split, line.split(","))
    return [(name, float(probability), float(magnitude)) for name, probability, magnitude in steps]


POLICIES = {
    name: [_parse(line) for line in text.strip().splitlines()] for name, text in _POLICIES.items()
}
"""For each policy, the operation, probability and magnitude of each step of each sub-policy."""
